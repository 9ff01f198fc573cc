"""Gitignore patterns, matched against a path from its root's own name on."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from compsuite.paths.tree import parent_of

MAX_CACHED_FOLDERS = 4096
# pathspec lets a pattern match a path through its parents, and then `!` works otherwise than in git.
# With this mark, which no name holds, after both pattern and path, a pattern matches the path itself only.
_END = "\0"


class _Pattern(NamedTuple):
    regex: re.Pattern[str]
    includes: bool
    folders_only: bool


def compile_pattern(line: str) -> _Pattern:
    """Raises ValueError for a line that could match nothing."""
    # Most configs have no pattern, and need not wait for this import.
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    body = line if line.endswith("\\ ") else line.rstrip()
    folders_only = body.endswith("/")
    body = body.rstrip("/")
    if body.lstrip("!") == "**" or body.endswith("/**"):
        body += "/*"
    if not body.lstrip("!") or body.startswith("#"):
        raise ValueError(r"it is empty or a comment; write \# for a name that starts with #")
    if {".", ".."} & set(body.lstrip("!").split("/")):
        raise ValueError("it has a . or .. part; start it with the root's own name, as in outputs/tmp/")
    try:
        regex, includes = GitIgnoreSpecPattern.pattern_to_regex(body + _END)
        if regex is not None and not re.search(r"(?<!\\)(\\\\)*\\$", body):
            return _Pattern(re.compile(regex, re.DOTALL), bool(includes), folders_only)
    except (ValueError, re.error):
        pass
    raise ValueError("it has a broken [range] or ends in a backslash")


def fixed_parts(line: str) -> list[str]:
    """Texts that are in every absolute path that the pattern matches."""
    return [part.strip() for part in re.split(r"(?s)\\.|\[.*|[*?]|//+", line.rstrip().rstrip("/"))]


def named_roots(line: str, roots: Iterable[str]) -> list[str]:
    """The roots under which the pattern can match. One with a slash before its end starts at their names."""
    first, slash, _ = line.removeprefix("!").rstrip().rstrip("/").removeprefix("/").partition("/")
    if not (slash or line.removeprefix("!").startswith("/")) or first == "**":
        return list(roots)
    try:
        regex = compile_pattern(f"/{first}").regex
    except ValueError:
        return []
    return [root for root in roots if regex.search(root.rpartition("/")[2] + _END)]


class Patterns:
    """As in git, the last pattern that matches decides, and all under a matched folder is matched."""

    def __init__(self, lines: Sequence[str], roots: Iterable[str]) -> None:
        self._patterns = [compile_pattern(line) for line in reversed(lines)]
        self._roots = frozenset(roots)
        self._folders: dict[str, tuple[int, bool]] = {}

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def match(self, path: str, is_dir: bool) -> bool:
        if not self._patterns:
            return False
        start, matched = self._folder(parent_of(path))
        return matched or self._match_itself(path[start:], is_dir)

    def _folder(self, folder: str) -> tuple[int, bool]:
        """Where the root's name starts in this folder's path, and whether the folder is matched."""
        if known := self._folders.get(folder):
            return known
        if len(self._folders) > MAX_CACHED_FOLDERS:
            self._folders.clear()
        unknown = [folder]
        while unknown[-1] and unknown[-1] not in self._roots and parent_of(unknown[-1]) not in self._folders:
            unknown.append(parent_of(unknown[-1]))
        top = parent_of(unknown[-1])
        start, matched = (
            (len(top) + 1, False) if unknown[-1] in self._roots else self._folders.get(top, (1, False))
        )
        for path in reversed(unknown):
            matched = matched or self._match_itself(path[start:], True)
            self._folders[path] = start, matched
        return start, matched

    def _match_itself(self, relative: str, is_dir: bool) -> bool:
        subject = relative + _END
        for regex, includes, folders_only in self._patterns:
            if (is_dir or not folders_only) and regex.search(subject):
                return includes
        return False
