"""Which paths a recorded config watches: those under its roots that no `ignore` pattern excludes.

The patterns have gitignore's syntax. The writer's matcher is not used, so that its bugs would show.
"""

import contextlib
import re
import string

from compsuite.verify.layout import is_within
from compsuite.verify.records import dig, strings

_GRAPH = string.ascii_letters + string.digits + string.punctuation
_CLASSES = {
    "alnum": string.ascii_letters + string.digits,
    "alpha": string.ascii_letters,
    "blank": " \t",
    "cntrl": "".join(map(chr, [*range(32), 127])),
    "digit": string.digits,
    "graph": _GRAPH,
    "lower": string.ascii_lowercase,
    "print": _GRAPH + " ",
    "punct": string.punctuation,
    "space": " \t\n\r",
    "upper": string.ascii_uppercase,
    "xdigit": string.hexdigits,
}
# One item in a bracket: a named class, a character, or a range.
_MEMBER = re.compile(r"\[:([^\]]*):\]|(\\.|[^\\])(?:-(\\.|[^\]\\]))?", re.DOTALL)


class _RecordedRoot:
    """A folder, or a file or a glob that is looked for in its `parent`."""

    def __init__(self, path: str, table: object) -> None:
        self.path = path
        self.parent, self.name, self.moved_from = (
            value if isinstance(value := dig(table, key), str) else None
            for key in ("parent", "name", "moved_from")
        )
        self.ignore = strings(dig(table, "ignore"))
        literal = len((self.parent or path).split("/"))
        self.parts = path.split("/")
        self._regexes = {}
        for at, part in list(enumerate(self.parts))[literal:]:
            with contextlib.suppress(ValueError):
                self._regexes[at] = _name_regex(part) if set(part) & set("*?[") else None
        self.is_glob = any(self._regexes.values())

    def agrees_with(self, names: list[str]) -> bool:
        """Whether a path, given as its names, matches this root as far as both go."""
        return all(
            name == part or ((regex := self._regexes.get(at)) and regex.fullmatch(name))
            for at, (name, part) in enumerate(zip(names, self.parts, strict=False))
        )


class WatchScope:
    """The roots and the ignore patterns of one config."""

    def __init__(self, config: object) -> None:
        given = dig(config, "roots")
        tables = {str(dig(table, "path")): table for table in (given if isinstance(given, list) else ())}
        paths = [path for path in strings(dig(config, "watch", "roots")) if "\0" not in path]
        self.roots = [_RecordedRoot(path, tables.get(path)) for path in paths]
        tops = (it.parent or it.path for it in self.roots if not (it.parent and self._root_of(it.parent)))
        self.top_folders = [top for top in dict.fromkeys(tops) if "\0" not in top]
        """The folders from which all watched paths are reached. They have no events of their own."""
        self.invalid_patterns: list[str] = []
        shared = self._compile(strings(dig(config, "watch", "ignore")))
        self._patterns = {root.path: shared + self._compile(root.ignore) for root in self.roots}

    def has(self, path: str, is_folder: bool) -> bool:
        """Whether a path is watched.

        As in git, the last pattern that matches decides, and nothing in an ignored folder is watched.
        """
        if path in self.top_folders or (root := self._root_of(path)) is None:
            return False
        whole, above = path.split("/"), len(root.parts) - 1
        names = [root.name or whole[above], *whole[above + 1 :]]
        ignored: dict[int, bool] = {}
        for pattern, is_absolute in self._patterns[root.path]:
            depths = pattern.depths(names)
            if is_absolute:
                depths += (depth + 1 - above for depth in pattern.depths(whole[1:]) if depth >= above)
            for depth in depths:
                if is_folder or depth < len(names) or not pattern.folders_only:
                    ignored[depth] = pattern.ignores
        return not any(ignored.values())

    def leads_to_root(self, folder: str) -> bool:
        """Whether a root that is a file or a glob may lie below the folder."""
        names = folder.split("/")
        return folder not in self.top_folders and any(
            root.parent and len(names) < len(root.parts) and root.agrees_with(names) for root in self.roots
        )

    def _root_of(self, path: str) -> _RecordedRoot | None:
        """The innermost root that holds the path. One that names it goes before a glob."""
        names = path.split("/")
        holding = (root for root in self.roots if len(names) >= len(root.parts) and root.agrees_with(names))
        return max(holding, key=lambda root: (len(root.parts), not root.is_glob), default=None)

    def _compile(self, lines: list[str]) -> list[tuple["_IgnorePattern", bool]]:
        """Each pattern, and whether it starts with the path of a top folder."""
        patterns = []
        for line in lines:
            plain = re.sub(r"(?s)\\(.)", r"\1", line.removeprefix("!")).rstrip("/")
            try:
                patterns.append(
                    (_IgnorePattern(line), any(is_within(plain, top) for top in self.top_folders))
                )
            except ValueError:
                self.invalid_patterns.append(line)
        return patterns


class _IgnorePattern:
    """One gitignore pattern, matched one name at a time, in time linear in the path's length."""

    def __init__(self, line: str) -> None:
        """Raises ValueError for a line that cannot match."""
        text = line.rstrip()
        # A trailing space is kept if a backslash escapes it.
        if (len(text) - len(text.rstrip("\\"))) % 2:
            text = line[: len(text) + 1]
        self.ignores, self.folders_only = not text.startswith("!"), text.endswith("/")
        body = text.removeprefix("!").rstrip("/")
        if not body or text.startswith("#"):
            raise ValueError(line)
        parts = body.removeprefix("/").split("/") if "/" in body else ["**", body]
        self._parts = [None if re.fullmatch(r"\*\*+", part) else _name_regex(part) for part in parts]
        """A regex for one name, or None for any number of names."""
        if self._parts[-1] is None:
            self._parts.append(_name_regex("*"))

    def depths(self, names: list[str]) -> list[int]:
        """Each number of leading names that the pattern matches, in rising order."""
        depths = [0]
        for part in self._parts:
            if part is None:
                depths = list(range(depths[0], len(names)))
            else:
                depths = [at + 1 for at in depths if at < len(names) and part.fullmatch(names[at])]
            if not depths:
                break
        return depths


def _name_regex(part: str) -> re.Pattern[str]:
    """The regex for the part of a pattern between two slashes."""
    runs, at = [""], 0
    while at < len(part):
        character, at = part[at], at + 1
        if character == "*":
            runs.append("")
        elif character == "?":
            runs[-1] += "."
        elif character == "[":
            bracket, at = _bracket(part, at)
            runs[-1] += bracket
        elif character != "\\":
            runs[-1] += re.escape(character)
        elif at < len(part):
            runs[-1] += re.escape(part[at])
            at += 1
        else:
            raise ValueError(part)
    # What lies between two stars keeps the first place where it fits, so no star is tried twice.
    middle = "".join(f"(?>.*?{run})" for run in runs[1:-1])
    return re.compile(f"{runs[0]}{middle}.*{runs[-1]}" if runs[1:] else runs[0], re.DOTALL)


def _bracket(part: str, at: int) -> tuple[str, int]:
    """The regex for the bracket whose content starts at `at`, and the index after it."""
    is_negated = part.startswith(("!", "^"), at)
    members, at = "", at + is_negated
    while not (members and part.startswith("]", at)):
        if (member := _MEMBER.match(part, at)) is None:
            raise ValueError(part)
        name, first, last = member.groups()
        if name in _CLASSES:
            members += re.escape(_CLASSES[name])
        elif first and first[-1] <= (last or first)[-1]:
            members += f"{re.escape(first[-1])}-{re.escape((last or first)[-1])}"
        else:
            raise ValueError(part)
        at = member.end()
    return f"[{'^' * is_negated}{members}]", at + 1
