"""Gitignore patterns, matched against a path from its root's own name on."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from compsuite.paths.tree import parent_of
from compsuite.paths.wildcards import is_double_star, path_regex

MAX_CACHED_FOLDERS = 4096


class _Pattern(NamedTuple):
    regex: re.Pattern[str]
    includes: bool
    folders_only: bool


def compile_pattern(line: str) -> _Pattern:
    """Raises ValueError for a line that could match nothing."""
    names = _names(line)
    if not any(names) or line.startswith("#"):
        raise ValueError(r"it is empty or a comment; write \# for a name that starts with #")
    if {".", ".."} & set(names):
        raise ValueError("it has a . or .. part; start it with the root's own name, as in outputs/tmp/")
    return _Pattern(path_regex(names), not line.startswith("!"), _trimmed(line).endswith("/"))


def _trimmed(line: str) -> str:
    """The line without the white space at its end, but for a character that a backslash escapes."""
    text = line.rstrip()
    backslashes = len(text) - len(text.rstrip("\\"))
    return line[: len(text) + backslashes % 2]


def _names(line: str) -> list[str]:
    """The pattern's parts from a root's name on. The last is never `**`."""
    body = _trimmed(line).removeprefix("!").rstrip("/")
    names = body.removeprefix("/").split("/")
    if is_double_star(names[-1]):
        names.append("*")
    return ["**", *names] if body and "/" not in body else names


def fixed_parts(line: str) -> list[str]:
    """Texts that are in every absolute path that the pattern matches."""
    return [part.strip() for part in re.split(r"(?s)\\.|\[.*|[*?]|//+", _trimmed(line).rstrip("/"))]


def named_roots(line: str, roots: Iterable[str]) -> list[str]:
    """The roots under which the pattern can match. One with a slash before its end starts at their names."""
    try:
        regex = path_regex(_names(line)[:1])
    except ValueError:
        return []
    return [root for root in roots if regex.fullmatch(root.rpartition("/")[2] + "/")]


class Patterns:
    """As in git, the last pattern that matches decides, and all under a matched folder is matched."""

    def __init__(self, lines: Sequence[str], roots: Iterable[str]) -> None:
        self._patterns: list[_Pattern] = []
        for line in reversed(lines):
            # A ledger may hold a line that no config may. It matches nothing, as in git.
            with contextlib.suppress(ValueError):
                self._patterns.append(compile_pattern(line))
        self._roots = frozenset(roots)
        self._folders: dict[str, tuple[int, bool]] = {}

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def match(self, path: str, is_dir: bool) -> bool:
        if not self._patterns:
            return False
        if path in self._roots:
            return self._folder(path)[1]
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
        subject = relative + "/"
        for regex, includes, folders_only in self._patterns:
            if (is_dir or not folders_only) and regex.fullmatch(subject):
                return includes
        return False
