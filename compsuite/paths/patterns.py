"""Gitignore patterns. They are matched against the part of a path that starts with its root's own name."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from compsuite.paths.tree import parent_of
from compsuite.paths.wildcards import is_double_star, path_regex

MAX_CACHED_FOLDERS = 4096


class CompiledPattern(NamedTuple):
    """One pattern. `includes` is false if it starts with `!`, and `folders_only` true if it ends with `/`."""

    regex: re.Pattern[str]
    includes: bool
    folders_only: bool


def compile_pattern(line: str) -> CompiledPattern:
    """Compile one pattern. Raises ValueError for one that could match nothing."""
    names = _components(line)
    if not any(names) or line.startswith("#"):
        raise ValueError(r"it is empty or a comment; write \# for a name that starts with #")
    if {".", ".."} & set(names):
        raise ValueError("it has a . or .. part; start it with the root's own name, as in outputs/tmp/")
    return CompiledPattern(path_regex(names), not line.startswith("!"), _trimmed(line).endswith("/"))


def _trimmed(line: str) -> str:
    """The line without its trailing white space, except for a character that a backslash escapes."""
    text = line.rstrip()
    backslashes = len(text) - len(text.rstrip("\\"))
    return line[: len(text) + backslashes % 2]


def _components(line: str) -> list[str]:
    """Split a pattern at its slashes. The first part matches a root's name, and the last is never `**`."""
    body = _trimmed(line).removeprefix("!").rstrip("/")
    names = body.removeprefix("/").split("/")
    if is_double_star(names[-1]):
        names.append("*")
    return ["**", *names] if body and "/" not in body else names


def positive_patterns(lines: Iterable[str]) -> list[str]:
    """The patterns that do not start with `!`. Only these can make a path match."""
    return [line for line in lines if not line.startswith("!")]


def literal_parts(line: str) -> list[str]:
    """The literal texts that occur in every absolute path that the pattern matches."""
    return [part.strip() for part in re.split(r"(?s)\\.|\[.*|[*?]|//+", _trimmed(line).rstrip("/"))]


def exact_name(line: str) -> str | None:
    """The file name that the pattern's last part spells out, or None if that part has a wildcard."""
    last = _components(line)[-1]
    if (
        line.startswith("!")
        or _trimmed(line).endswith("/")
        or re.search(r"[*?[]", re.sub(r"(?s)\\.", "", last))
    ):
        return None
    return re.sub(r"(?s)\\(.)", r"\1", last)


def named_roots(line: str, roots: Iterable[str]) -> list[str]:
    """The roots under which the pattern can match.

    A pattern with a slash before its end is anchored, so its first part must match a root's name.
    """
    try:
        regex = path_regex(_components(line)[:1])
    except ValueError:
        return []
    return [root for root in roots if regex.fullmatch(root.rpartition("/")[2] + "/")]


class Patterns:
    """A list of patterns, matched as git does.

    The last pattern that matches decides, and everything under a matched folder is matched too.
    """

    def __init__(self, lines: Sequence[str], roots: Iterable[str]) -> None:
        self._patterns: list[CompiledPattern] = []
        for line in reversed(lines):
            # A recorded config may have a pattern that is refused today. It matches nothing, as in git.
            with contextlib.suppress(ValueError):
                self._patterns.append(compile_pattern(line))
        self._roots = frozenset(roots)
        self._folders: dict[str, tuple[int, bool]] = {}

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def match(self, path: str, is_dir: bool) -> bool:
        """Whether the patterns match this absolute path."""
        if not self._patterns:
            return False
        if path in self._roots:
            return self._match_folder(path)[1]
        start, matched = self._match_folder(parent_of(path))
        return matched or self._match_itself(path[start:], is_dir)

    def _match_folder(self, folder: str) -> tuple[int, bool]:
        """Return where the root's name starts in the folder's path, and whether the folder is matched.

        The answer is cached, as are those for the folders between this one and its root.
        """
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
        """Whether the patterns match this path, leaving aside the folders above it."""
        subject = relative + "/"
        for regex, includes, folders_only in self._patterns:
            if (is_dir or not folders_only) and regex.fullmatch(subject):
                return includes
        return False
