"""Turning what walks found into dirty paths, and pairing what left one name with what came to another."""

import math

from compsuite.paths.tree import parent_of
from compsuite.records.entry import INODE_BYTES, UNTRUSTED_CTIME, unpack
from compsuite.state.index import Index
from compsuite.watcher.pending_queue import Dirty, Pending
from compsuite.watcher.volumes import Volumes
from compsuite.watcher.walk import NOT_THERE, Walk, inode_of
from compsuite.watcher.worker.protocol import ASSUME_OPEN_IF_FRESH, FORCE, LEFT, PROBE

_SIZE_AND_MTIME = slice(4, 20)
_CTIME = slice(20, 28)


class Sightings:
    def __init__(self, pending: Pending, index: Index, volumes: Volumes, unlistable: dict[str, str]) -> None:
        self.poll_seconds = 0.0
        self._pending = pending
        self._index = index
        self._volumes = volumes
        self._unlistable = unlistable
        self._parked: dict[str, set[Dirty]] = {}
        """By polled root: what its last pass found, waiting for the next pass to agree."""

    def hand_in(self, walks: list[Walk], complete: bool) -> None:
        """Walks that end together are handed in together, so that a move between roots is paired."""
        arrivals: list[tuple[Dirty, bytes]] = []
        for walk in walks:
            parks = complete and walk.source == "scan" and not walk.has_events and not walk.is_baseline
            waiting = self._parked.pop(walk.root, set()) if parks else set()
            for path, seen in walk.findings:
                dirty = self._mark(walk, path, seen, parks, waiting)
                if not walk.is_streaming and not dirty.claimed:
                    self._note_inodes(dirty, seen, arrivals)
            for dirty in waiting:
                self._pending.delay(dirty, 0)
            for path in walk.unchanged or ():
                self.read_again(path, walk)
            walk.findings.clear()
            if walk.unchanged:
                walk.unchanged.clear()
        for dirty, seen in arrivals:
            self._pair(dirty, seen)

    def read_again(self, path: str, walk: Walk) -> None:
        if self._pending.get(path) is None:
            self._pending.add(path, walk.source, 0, walk).flags = FORCE

    def _mark(self, walk: Walk, path: str, seen: bytes, parks: bool, waiting: set[Dirty]) -> Dirty:
        pending = self._pending
        dirty = pending.get(path)
        if dirty is None:
            at_once = walk.source == "startup" or walk.is_baseline or path in self._unlistable
            pause = pending.settle_seconds if walk.has_events else math.inf if parks else self.poll_seconds
            dirty = pending.add(path, walk.source, 0 if at_once else pause, walk)
            dirty.fresh = not walk.is_baseline
            walk.differences += 1
            if not walk.is_streaming:
                dirty.flags, dirty.was_written = self._flags(walk, path, seen), self._shows_writes(path, seen)
            if at_once:
                return dirty
        elif dirty in waiting and dirty.seen != seen and not dirty.claimed:
            waiting.discard(dirty)
            dirty.quiet_at = pending.now + 2 * self.poll_seconds
            dirty.flags = self._flags(walk, path, seen)
            dirty.was_written |= self._shows_writes(path, seen)
            pending.peek_soon(dirty)
        else:
            return dirty
        dirty.seen = seen
        if parks:
            self._parked.setdefault(walk.root, set()).add(dirty)
        return dirty

    def _flags(self, walk: Walk, path: str, seen: bytes) -> int:
        """A file that was opened before its folder was watched gives no word of its being open."""
        if seen == NOT_THERE:
            return LEFT
        if walk.has_events and walk.source != "startup":
            return PROBE | ASSUME_OPEN_IF_FRESH
        return 0 if walk.is_baseline or self._index.get(path) else PROBE

    def _shows_writes(self, path: str, seen: bytes) -> bool:
        """Whether a listing saw the recorded file, after it was recorded, with another size or mtime."""
        packed = self._index.get(path)
        if packed is None or inode_of(seen) != inode_of(packed):
            return False
        is_later = (
            int.from_bytes(seen[_CTIME], "little", signed=True) > unpack(packed).ctime_ns != UNTRUSTED_CTIME
        )
        return is_later and packed[_SIZE_AND_MTIME] != seen[_SIZE_AND_MTIME]

    def _note_inodes(self, dirty: Dirty, seen: bytes, arrivals: list[tuple[Dirty, bytes]]) -> None:
        before, now = inode_of(self._index.get(dirty.path) or b""), inode_of(seen)
        if before is not None and before != now:
            self._pending.note_departure(dirty, (self._volumes.device_of(dirty.folder), before))
        if now is not None and before != now:
            arrivals.append((dirty, seen))

    def _pair(self, target: Dirty, seen: bytes) -> None:
        """An inode number only suggests a move; the looks have to bear it out."""
        inode = self._volumes.device_of(target.folder), seen[INODE_BYTES]
        source = None if target.origin else self._pending.take_departure(inode, target.path)
        if source is None or source.claimed:
            return
        target.origin = source.path
        self._pending.link(source, target)
        if (self._index.get(source.path) or b"")[_SIZE_AND_MTIME] == seen[_SIZE_AND_MTIME]:
            self._prove_folders(source.path, target.path)

    def _prove_folders(self, old: str, new: str) -> None:
        """A folder has moved if it has the same inode and an unchanged file under the same name."""
        while old.rpartition("/")[2] == new.rpartition("/")[2]:
            old, new = parent_of(old), parent_of(new)
            folder = self._pending.get(new)
            if folder is None or folder.origin != old or folder.proven:
                return
            folder.proven = True
