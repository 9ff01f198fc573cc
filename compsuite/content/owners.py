"""Which kept versions belong to a path, and which of those belong to another path too. `forget` needs this.

A version belongs to the name that its file had then, and to each name that the file got later. The answer
takes a pass over the whole ledger, and so runs in a subprocess.
"""

from collections.abc import Container, Iterator
from typing import NamedTuple

from compsuite.config.model import Content
from compsuite.content.search import base_state
from compsuite.content.selection import Selection
from compsuite.paths.roots import Roots
from compsuite.paths.tree import moved_path
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.reader import read_commits
from compsuite.records.entry import unpack
from compsuite.records.fields import Event, Record
from compsuite.records.text import get_name

_Names = dict[str, tuple[str, ...]]
"""The versions of one file, each with the names that it belongs to. The file's last name comes last."""


class OwnerQuery(NamedTuple):
    """The path to forget, the versions that are kept, and the config that selects the other paths."""

    path: str
    kept: set[str]
    settings: Content
    roots: Roots


class OwnedVersions(NamedTuple):
    """The answer to an `OwnerQuery`, and the READ records of the pass."""

    versions: set[str]
    shared: dict[str, str]
    """Those that another selected path has or had, each with such a path."""
    reads: list[Record]


def find_versions(logs: str, keys: list[str], last_commit: int, query: OwnerQuery) -> OwnedVersions:
    """Follow all files up to `last_commit`, and answer the query."""
    folder, owners, reads = LogFolder(logs), _Owners(query.kept), list[Record]()
    base = base_state(folder, keys, reads)
    for path, packed in base.index.below(""):
        if sha256 := unpack(packed).sha256:
            owners.give(path, sha256.hex())
    roots = Roots.of(base.config) if base.config else Roots(())
    for commit in read_commits(
        folder, keys, start=base.position, until=last_commit, verbs=["CLASSIFY", "REVIEW", "RUN"]
    ):
        for record in commit.records:
            if record["verb"] == "CLASSIFY" and record["event"]["event"] != "system":
                owners.apply(record["event"])
            elif record["verb"] == "RUN" and "config" in record:
                before, roots = roots, Roots.of(record["config"])
                owners.move_roots({old: new for old, new in roots.moves.items() if old in before})
            elif record["verb"] == "REVIEW" and record["detail"] == "forget":
                owners.release(get_name(record, "target"), {*record["versions"], *record["shared"]})
    versions, selection = owners.release(query.path, query.kept), Selection(query.settings, query.roots)
    shared = {version: name for version, name in owners.remaining(versions) if selection.selects(name)}
    return OwnedVersions(versions, shared, reads)


class _Owners:
    """The files that have had a kept version."""

    def __init__(self, kept: set[str]) -> None:
        self._kept = kept
        self._existing: dict[str, _Names] = {}
        self._deleted: list[_Names] = []
        self._current: dict[str, str] = {}
        """By path: the version that it has now, if that is a kept one."""

    def give(self, path: str, version: str | None) -> None:
        """Note the content that a path has from now on."""
        if version is None or version not in self._kept:
            self._current.pop(path, None)
        elif self._current.get(path) != version:
            self._current[path] = version
            self._existing.setdefault(path, {}).setdefault(version, (path,))

    def apply(self, event: Event) -> None:
        path, kind = get_name(event, "path"), event["event"]
        if kind in ("deleted", "moved") and (ended := self._take(path)[0]):
            # The temporary file of a save is the final file under an earlier name.
            self._deleted.append(
                _renamed(ended, get_name(event, "saved_as")) if "saved_as" in event else ended
            )
        if kind == "moved":
            self._rename(get_name(event, "previous_path"), path)
        if kind != "deleted":
            self.give(path, event.get("sha256"))

    def move_roots(self, moves: dict[str, str]) -> None:
        for path in list(self._existing) if moves else ():
            if new := moved_path(path, moves):
                self._rename(path, new)

    def release(self, path: str, versions: Container[str]) -> set[str]:
        """End the path's hold on these versions, and return those that it had.

        A file that has left the name, and still has such a version, keeps it under its new name.
        """
        released = set()
        for name, file in (*self._existing.items(), *(("", it) for it in self._deleted)):
            for version in [it for it, names in file.items() if path in names and it in versions]:
                released.add(version)
                del file[version]
                if name != path and self._current.get(name) == version:
                    file[version] = (name,)
        return released

    def remaining(self, versions: set[str]) -> Iterator[tuple[str, str]]:
        """Each of these versions with each name that it still belongs to."""
        for file in (*self._deleted, *self._existing.values()):
            yield from ((version, name) for version in file.keys() & versions for name in file[version])

    def _rename(self, old: str, new: str) -> None:
        moved, version = self._take(old)
        if moved:
            self._existing[new] = _renamed(moved, new)
        if version:
            self._current[new] = version

    def _take(self, path: str) -> tuple[_Names | None, str | None]:
        return self._existing.pop(path, None), self._current.pop(path, None)


def _renamed(file: _Names, name: str) -> _Names:
    return {version: (*(it for it in names if it != name), name) for version, names in file.items()}
