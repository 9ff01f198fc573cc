"""The roots of a config, and the root that a path belongs to.

A root is a folder, a single file or a glob. The watcher opens only folders, its *top folders*: each root that
is a folder, and the `parent` in which a file or a glob is looked for. Roots may nest, and then the innermost
one that holds a path is its root.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, overload

from compsuite.paths.tree import is_within, nearest, parent_of
from compsuite.paths.wildcards import has_wildcard, path_regex

MAX_CACHED_FOLDERS = 4096


@dataclass(frozen=True, eq=False)
class Root:
    """One root. `table` is its `[[roots]]` table as the ledger records it, or empty if it has none."""

    path: str
    table: Mapping[str, Any] = field(default_factory=dict)

    @property
    def parent(self) -> str | None:
        """The folder in which a file or a glob is looked for. None for a root that is a folder."""
        return self.table.get("parent")

    @property
    def name(self) -> str:
        """What patterns call it. Unless it is set, each match of a glob goes by its own last part."""
        return self.table.get("name") or self.path.rpartition("/")[2]

    @cached_property
    def is_glob(self) -> bool:
        return self.parent is not None and has_wildcard(self.path[len(self.parent) :])

    def matches_start(self, path: str) -> bool:
        """Whether the path is this root, a match of its glob, or a folder on the way to one."""
        if not (self.is_glob and self.parent and is_within(path, self.parent)):
            return is_within(self.path, path)
        names = path[len(self.parent) :].split("/")[1:]
        return len(names) <= len(self._parts) and all(
            name == text or regex.fullmatch(f"{name}/")
            for name, (text, regex) in zip(names, self._parts, strict=False)
        )

    def may_hold(self, other: "Root") -> bool:
        """Whether the other root, or a match of it, can lie at or below this one."""
        depth = self.path.count("/")
        start = "/".join(other.path.split("/")[: depth + 1])
        if start.count("/") < depth:
            return False
        if not (self.is_glob and other.is_glob):
            return other.matches_start(self.path) if other.is_glob else self.matches_start(start)
        pairs = zip(self.path.split("/"), start.split("/"), strict=True)
        return all(mine == its or has_wildcard(mine + its) for mine, its in pairs)

    @cached_property
    def _parts(self) -> list[tuple[str, Any]]:
        """Each part of a glob below its parent, as text and as a regex."""
        return [(part, path_regex([part])) for part in self.path[len(self.parent or "") :].split("/")[1:]]


class Enclosing(NamedTuple):
    """A root that holds a path. `top` is the root's path or, for a glob, the match that holds the path."""

    root: Root
    top: str
    name: str

    def spell(self, path: str) -> str:
        """The path as patterns see it: from the root's name on."""
        return self.name + path[len(self.top) :]


class Roots(Sequence[str]):
    """All roots. As a sequence, it gives their paths."""

    def __init__(self, paths: Iterable[str], tables: Iterable[Mapping[str, Any]] = ()) -> None:
        by_path = {table["path"]: table for table in tables}
        self.all = [Root(path, by_path.get(path, {})) for path in paths]
        self.has_names = any("name" in root.table for root in self.all)
        self._by_path = {root.path: root for root in self.all if not root.is_glob}
        self._globs: dict[int, list[Root]] = {}
        """By the number of slashes in their matches."""
        for root in (root for root in self.all if root.is_glob):
            self._globs.setdefault(root.path.count("/"), []).append(root)
        self._folders: dict[str, tuple[Enclosing, ...]] = {}

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Roots":
        """The roots of an effective config."""
        return cls(config["watch"]["roots"], config.get("roots", ()))

    def __len__(self) -> int:
        return len(self.all)

    def __iter__(self) -> Iterator[str]:
        return (root.path for root in self.all)

    @overload
    def __getitem__(self, index: int) -> str: ...

    @overload
    def __getitem__(self, index: slice) -> list[str]: ...

    def __getitem__(self, index: int | slice) -> str | list[str]:
        return list(self)[index]

    @cached_property
    def top_folders(self) -> list[str]:
        """The folders that the watcher opens. A parent that lies in a root is reached through that root."""
        tops = (root.parent or root.path for root in self.all if not (root.parent and self.find(root.parent)))
        return list(dict.fromkeys(tops))

    @cached_property
    def moves(self) -> dict[str, str]:
        """The path of each root that has a `moved_from`, by that earlier path."""
        return {old: root.path for root in self.all if isinstance(old := root.table.get("moved_from"), str)}

    def top_folder_of(self, root: Root) -> str:
        return nearest(root.parent or root.path, self.top_folders) or root.path

    def starting_at(self, path: str) -> Enclosing | None:
        """Return the root that starts exactly at this path.

        A literal root goes before a glob that matches.
        """
        root = self._by_path.get(path)
        if root is None and self._globs:
            root = next((it for it in self._globs.get(path.count("/"), ()) if it.matches_start(path)), None)
        if root is None:
            return None
        return Enclosing(root, path, root.table.get("name") or path.rpartition("/")[2])

    def enclosing(self, path: str) -> tuple[Enclosing, ...]:
        """The roots that hold the path, from the outermost in."""
        above = self._enclosing_folder(parent_of(path))
        return (*above, own) if (own := self.starting_at(path)) else above

    def find(self, path: str) -> Root | None:
        """The path's root, or None if it lies in none."""
        return enclosing[-1].root if (enclosing := self.enclosing(path)) else None

    def _enclosing_folder(self, folder: str) -> tuple[Enclosing, ...]:
        if (known := self._folders.get(folder)) is not None:
            return known
        if len(self._folders) > MAX_CACHED_FOLDERS:
            self._folders.clear()
        unknown = [folder]
        while unknown[-1] and parent_of(unknown[-1]) not in self._folders:
            unknown.append(parent_of(unknown[-1]))
        found = self._folders.get(parent_of(unknown[-1]), ())
        for path in reversed(unknown):
            found = self._folders[path] = (*found, own) if (own := self.starting_at(path)) else found
        return found
