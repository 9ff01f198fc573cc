"""What each kind of file system event means for the dirty paths. A hint never makes an event by itself."""

from typing import Protocol

from compsuite.paths.tree import parent_of
from compsuite.records.entry import INODE_BYTES
from compsuite.state.index import Index
from compsuite.watcher.pending_queue import MAX_DIRTY_PATHS, Dirty, Pending
from compsuite.watcher.volumes import Volumes
from compsuite.watcher.worker.protocol import ASSUME_OPEN, ASSUME_OPEN_IF_EMPTY, FORCE, PROBE


class Explorer(Protocol):
    def explore(self, folder: str) -> None:
        """Watch and list a folder, and all below it."""

    def events_lost(self, near: str, why: str) -> None: ...


class Hints:
    def __init__(self, pending: Pending, index: Index, volumes: Volumes, explorer: Explorer) -> None:
        self.explorer = explorer
        self._pending = pending
        self._index = index
        self._volumes = volumes

    def created(self, path: str, is_dir: bool, opened: bool = False) -> None:
        """Something new has the name. With `opened`, a close may follow."""
        if dirty := self._touch(path, is_dir):
            self._clear(dirty)
            dirty.births += 1
            dirty.born_folder, dirty.source = is_dir, "event"
            dirty.flags = PROBE | ASSUME_OPEN_IF_EMPTY if opened else PROBE
            if is_dir:
                self.explorer.explore(path)

    def written(self, path: str) -> None:
        if dirty := self._touch(path, False):
            dirty.flags |= FORCE | PROBE | ASSUME_OPEN
            dirty.written, dirty.may_be_closed = True, False

    def closed(self, path: str) -> None:
        """Read whatever the stat says: stores through a memory map, or one long write, may leave no trace."""
        if dirty := self._touch(path, False):
            self._unhold(dirty)
            dirty.flags = FORCE
            if not (dirty.opens or dirty.guess_has_left):
                dirty.guess = None

    def opened(self, path: str, count: int) -> None:
        """1 for an open, and -1 for a reader's close, of a file that is guessed to be open."""
        if dirty := self._pending.get(path):
            dirty.opens = max(0, dirty.opens + count)

    def touched(self, path: str, is_dir: bool) -> None:
        if self._touch(path, is_dir) and is_dir and path in self._index.unreadable:
            self.explorer.explore(path)

    def folder_touched(self, folder: str) -> None:
        """A watched folder's own attributes changed. Below a root, its parent tells of that too."""
        if self._volumes.is_volume(folder) and self._volumes.is_reachable(folder):
            self._pending.touch(folder)

    def removed(self, path: str, is_dir: bool) -> None:
        if dirty := self._touch(path, is_dir):
            self._clear(dirty)
            dirty.gone = True
            if is_dir and dirty.births:
                for child in self._pending.names(path).values():
                    if child.births:
                        self._pending.link(dirty, child)

    def left(self, path: str, is_dir: bool) -> None:
        """The first half of a rename. If no second half follows, it has left the roots or a scan finds it."""
        for below in self._subtree(path) if is_dir else [path]:
            if dirty := self._touch(below, is_dir and below == path, known=below != path):
                self._unhold(dirty)
                dirty.gone = dirty.away = True
                dirty.guess_has_left = dirty.guess is not None
                if recorded := self._index.get(below):
                    device = self._volumes.device_of(dirty.folder)
                    self._pending.note_departure(dirty, (device, recorded[INODE_BYTES]))

    def renamed(self, old: str, new: str, is_dir: bool) -> None:
        """The second half, after `left(old)`."""
        if not self._is_covered(new, is_dir):
            return
        if self._pending.get(old) is None:
            self.created(new, is_dir)
            if dirty := self._pending.get(new):
                dirty.via = old
            return
        for below in self._subtree(old) if is_dir else [old]:
            source = self._pending.get(below)
            if source and (target := self._touch(new + below[len(old) :], is_dir and below == old)):
                self._hand_over(source, target)
        if is_dir:
            self.explorer.explore(new)

    def is_same_volume(self, one: str, other: str) -> bool:
        return self._volumes.of(one) == self._volumes.of(other)

    def _hand_over(self, source: Dirty, target: Dirty) -> None:
        recorded = self._index.get(source.path) is not None
        temporary = source.origin is None and (source.births > 0 or not recorded)
        # A path that is being looked at may be recorded before this rename is told.
        may_be_known = source.claimed and not recorded if temporary else True
        self._clear(target)
        target.origin = source.origin or (source.path if may_be_known else None)
        target.proven = source.proven or source.origin is None
        target.via = source.via or (source.path if temporary else None)
        target.births, target.born_folder, target.flags = source.births, source.born_folder, source.flags
        target.first, target.source = min(target.first, source.first), "event"
        target.written, target.peek_at = source.written, min(target.peek_at, source.peek_at)
        # Its timer must go by the times that it has taken over, or each rename would put off its look.
        self._pending.delay(target, self._pending.settle_seconds)
        self._clear(source)
        source.births, source.gone, source.guess = 0, True, None
        if recorded or source.claimed:
            self._pending.link(source, target)
        else:
            # The name seems only to have been passed through. It is still looked at, by itself, since an
            # exchange of two names (RENAME_EXCHANGE) gives the very same hints as a rename there and back.
            for other in source.links or ():
                self._pending.link(other, target)
            self._pending.detach(source)

    def _subtree(self, folder: str) -> list[str]:
        below = (path for tree in (self._index, self._pending) for path, _ in tree.below(folder))
        return [folder, *dict.fromkeys(below)]

    def _clear(self, dirty: Dirty) -> None:
        """What was known of the thing at this path no longer applies."""
        self._unhold(dirty)
        dirty.guess_has_left = dirty.guess is not None
        dirty.was_written |= dirty.written and not (dirty.births or dirty.origin)
        dirty.origin = dirty.via = None
        dirty.gone = dirty.away = dirty.proven = dirty.written = False
        dirty.flags = dirty.failures = 0

    def _unhold(self, dirty: Dirty) -> None:
        if dirty.held_open:
            dirty.held_open = dirty.may_be_closed = False
            self._pending.touch(dirty.path)

    def _is_covered(self, path: str, is_dir: bool) -> bool:
        return self._volumes.is_reachable(parent_of(path)) and not self._volumes.ignore.match(path, is_dir)

    def _touch(self, path: str, is_dir: bool, known: bool = False) -> Dirty | None:
        if self._pending.get(path) is None:
            if not (known or self._is_covered(path, is_dir)):
                return None
            if len(self._pending) >= MAX_DIRTY_PATHS:
                self.explorer.events_lost(path, f"more than {MAX_DIRTY_PATHS} changed paths were waiting")
                return None
        return self._pending.touch(path)
