"""One walk over folders: listings in, and out come the paths that differ from the index."""

from collections import deque
from itertools import compress, repeat
from operator import not_
from typing import Any

from compsuite.paths.tree import parent_of
from compsuite.records.entry import INODE_BYTES, SIGNATURE_BYTES, Entry, unpack
from compsuite.state.index import Index
from compsuite.watcher.pending_queue import Errand
from compsuite.watcher.volumes import Volumes
from compsuite.watcher.worker.folders import GONE
from compsuite.watcher.worker.protocol import NO_SIGNATURE

NOT_THERE = b""


class Walk(Errand):
    """A pass over a whole root, or the standing walk that explores a root's new folders."""

    def __init__(
        self, root: str, source: str, index: Index, volumes: Volumes, unlistable: dict[str, str]
    ) -> None:
        self.root = root
        self.source = source
        self.todo: dict[str, deque[str]] = {}
        """Folders to list, by volume."""
        self.jobs = 0
        self.findings: list[tuple[str, bytes]] = []
        """Paths, with the signature seen."""
        self.unchanged: list[str] | None = None
        """Collected only when they are to be hashed again."""
        self.entries = self.differences = 0
        self.started = self.heard = 0.0
        self.has_events = self.is_baseline = self.is_streaming = self.is_spoiled = False
        self.root_differs = False
        """Whether the root's own mode, owner or ACL is not as recorded."""
        self.linked: list[str] = []
        """Paths with more than one hard link."""
        self._queued: set[str] = set()
        self._index = index
        self._volumes = volumes
        self._unlistable = unlistable

    @property
    def is_listing(self) -> bool:
        return self.jobs > 0 or bool(self._queued)

    def add(self, folder: str, first: bool = False) -> None:
        if folder not in self._queued and (place := self._volumes.of(folder)):
            self._queued.add(folder)
            queue = self.todo.setdefault(place[1], deque())
            (queue.appendleft if first else queue.append)(folder)

    def withdraw(self, volume: str, folder: str) -> None:
        """A worker has listed the folder that was added last, unasked."""
        queue = self.todo[volume]
        if queue and queue[-1] == folder:
            self._queued.discard(queue.pop())

    def take(self, volume: str, most: int) -> list[str]:
        queue = self.todo[volume]
        folders = [queue.popleft() for _ in range(min(most, len(queue)))]
        self._queued.difference_update(folders)
        return folders

    def compare_folder(self, folder: str, fields: tuple[Any, ...] | None, readable: bool) -> None:
        """A folder's times and size say only that its content changed, so they are left out."""
        old = self._index.entry(folder)
        new = Entry(*fields) if fields else None
        if folder == self.root:
            packed = self._index.roots.get(folder)
            self.root_differs |= (
                packed is None or new is None or _attributes(unpack(packed)) != _attributes(new)
            )
            return
        if new is None and old and old.unreadable:
            return
        self.entries += 1
        if (
            not (old and new)
            or _identity(old, readable) != _identity(new, readable)
            or old.unreadable == readable
        ):
            seen = new._replace(size=0, mtime_ns=0, ctime_ns=0).signature if new else NO_SIGNATURE
            self.findings.append((folder, seen))

    def compare_names(self, folder: str, signatures: dict[str, bytes], subfolders: list[str]) -> None:
        recorded, ignore = self._index.names(folder), self._volumes.ignore
        self.entries += len(signatures)
        # As maps, the comparison of an unchanged folder runs no Python code for each name.
        same = map(bytes.startswith, map(recorded.get, signatures, repeat(b"")), signatures.values())
        differing = list(compress(signatures, map(not_, same)))
        for name in differing:
            path, seen = f"{folder}/{name}", signatures[name]
            if name not in recorded and ignore.match(path, False):
                continue
            if seen != NO_SIGNATURE or path not in self._index.unreadable:
                self.findings.append((path, seen))
        if self.unchanged is not None:
            self.unchanged += (f"{folder}/{name}" for name in signatures.keys() - differing)
        for name in subfolders:
            if not ignore.match(path := f"{folder}/{name}", True):
                self.add(path)
            elif name in recorded:
                self.findings.append((path, NOT_THERE))

    def end_folder(self, folder: str, unseen: set[str], subfolders: set[str]) -> None:
        """The folder was listed to its end, so what was not in it has left."""
        self._unlistable.pop(folder, None)
        for name in unseen:
            self._left(f"{folder}/{name}")
        for branch in self._index.branches(folder):
            if branch.rpartition("/")[2] not in subfolders:
                self._left_below(branch)

    def fail_folder(self, folder: str, fields: tuple[Any, ...] | None, number: int, text: str) -> None:
        if number not in GONE:
            # With no fields the failure lies further up, where it is reported.
            if fields is not None or parent_of(folder) not in self._unlistable:
                self._unlistable[folder] = text
                self.compare_folder(folder, fields, readable=False)
        elif self.source != "event":
            self._unlistable.pop(folder, None)
            self._left(folder)
            self._left_below(folder)

    def _left(self, path: str) -> None:
        if (
            self._index.get(path) is not None
            and self._volumes.is_reachable(path)
            and not self._volumes.holds_lost(path)
        ):
            self.findings.append((path, NOT_THERE))

    def _left_below(self, folder: str) -> None:
        for path, _ in self._index.below(folder):
            self._left(path)


def _identity(entry: Entry, with_xattrs: bool) -> tuple[Any, ...]:
    return entry.mode, entry.inode, entry.uid, entry.gid, with_xattrs and entry.xattrs


def _attributes(entry: Entry) -> tuple[Any, ...]:
    return entry.mode, entry.uid, entry.gid, entry.xattrs


def inode_of(signature: bytes) -> bytes | None:
    return signature[INODE_BYTES] if len(signature) >= SIGNATURE_BYTES else None
