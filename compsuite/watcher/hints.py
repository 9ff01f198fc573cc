"""Applies each kind of file system event to the pending paths. A hint never makes an event by itself."""

from typing import Protocol

from compsuite.paths.tree import parent_of
from compsuite.records.entry import INODE_BYTES
from compsuite.state.index import Index
from compsuite.watcher.pending_path import PendingPath
from compsuite.watcher.pending_queue import MAX_PENDING_PATHS, PendingQueue
from compsuite.watcher.volumes import Volumes


class ScanRequests(Protocol):
    """The part of `ScanSchedule` through which hints ask for scans."""

    def scan_folder(self, folder: str) -> None: ...

    def events_lost(self, near: str, why: str) -> None: ...


class HintHandler:
    """What a `HintSource` calls: one method for each thing that can happen to a path."""

    def __init__(self, index: Index, queue: PendingQueue, volumes: Volumes, scans: ScanRequests) -> None:
        self._index = index
        self._queue = queue
        self._volumes = volumes
        self._scans = scans

    def created(self, path: str, is_dir: bool, may_be_open: bool = False) -> None:
        """Something new has the name. With `may_be_open`, a close may follow."""
        if pending := self._note_hint(path, is_dir):
            self._forget_file(pending)
            pending.note_created(is_dir, may_be_open)
        if is_dir and (pending or self._leads_to_a_root(path)):
            self._scans.scan_folder(path)

    def written(self, path: str) -> None:
        """A file was written to, and its writer may still hold it."""
        if pending := self._note_hint(path, False):
            pending.note_written()

    def closed(self, path: str) -> None:
        """A writer has closed a file."""
        if pending := self._note_hint(path, False):
            self._stop_waiting_for_close(pending)
            pending.note_closed()

    def opened(self, path: str, change: int) -> None:
        """A file that is guessed to be open was opened again (1), or was closed by a reader (-1)."""
        if pending := self._queue.get(path):
            pending.count_opens(change)

    def attributes_changed(self, path: str, is_dir: bool) -> None:
        """The mode, owner, times or extended attributes changed. An unreadable folder may now be listable."""
        if self._note_hint(path, is_dir) and is_dir and path in self._index.unreadable:
            self._scans.scan_folder(path)

    def own_attributes_changed(self, folder: str) -> None:
        """A folder's own watch reports changed attributes.

        This matters only for a volume's top folder, since for any other the parent's watch reports it too.
        """
        if self._volumes.is_volume(folder) and self._volumes.is_reachable(folder):
            self._queue.note_hint(folder)

    def deleted(self, path: str, is_dir: bool) -> None:
        """A name was removed. A folder that came and went is recorded together with what was in it."""
        if pending := self._note_hint(path, is_dir):
            self._forget_file(pending)
            pending.note_deleted()
            if is_dir and pending.create_count:
                for child in self._queue.names(path).values():
                    if child.create_count:
                        self._queue.link(pending, child)

    def moved_out(self, path: str, is_dir: bool) -> None:
        """The first half of a rename.

        If no second half follows, the path has left the roots, or a scan will find its new name.
        """
        for below in self._subtree(path) if is_dir else [path]:
            if pending := self._note_hint(below, is_dir and below == path, is_known=below != path):
                self._stop_waiting_for_close(pending)
                pending.note_moved_out()
                if recorded := self._index.get(below):
                    device = self._volumes.device_of(pending.folder)
                    self._queue.note_departure(pending, (device, recorded[INODE_BYTES]))

    def renamed(self, old: str, new: str, is_dir: bool) -> None:
        """The second half of a rename, after `moved_out(old)`."""
        if not self._is_watched(new, is_dir):
            if is_dir and self._leads_to_a_root(new):
                self._scans.scan_folder(new)
            return
        if self._queue.get(old) is None:
            self.created(new, is_dir)
            if pending := self._queue.get(new):
                pending.note_via(old)
            return
        for below in self._subtree(old) if is_dir else [old]:
            source = self._queue.get(below)
            if source and (target := self._note_hint(new + below[len(old) :], is_dir and below == old)):
                self._follow_rename(source, target)
        if is_dir:
            self._scans.scan_folder(new)

    def watch_lost(self, folder: str) -> None:
        """No more hints come from a folder, so whatever has its name now must be watched and listed."""
        self._scans.scan_folder(folder)

    def events_lost(self, near: str, why: str) -> None:
        """Hints were dropped. `near` is a path that was busy at the time."""
        self._scans.events_lost(near, why)

    def is_same_volume(self, one: str, other: str) -> bool:
        return self._volumes.place_of(one) == self._volumes.place_of(other)

    def _follow_rename(self, source: PendingPath, target: PendingPath) -> None:
        """Move what is known of a file from its old name to its new one."""
        is_recorded = self._index.get(source.path) is not None
        is_temporary = source.origin is None and (source.create_count > 0 or not is_recorded)
        # A path that is being probed may be recorded before this rename is.
        may_be_recorded = not is_temporary or (source.is_claimed and not is_recorded)
        self._forget_file(target)
        target.note_moved_from(source, is_temporary, may_be_recorded)
        # Set the timer again, since the target has inherited the source's earlier deadlines. Otherwise each
        # rename would put off the probe.
        self._queue.restart_quiet_time(target)
        self._forget_file(source)
        source.note_renamed_away()
        if is_recorded or source.is_claimed:
            self._queue.link(source, target)
        else:
            # The name seems only to have been passed through. It is still probed, by itself, since an
            # exchange of two names (RENAME_EXCHANGE) gives the very same hints as a rename there and back.
            for other in source.links or ():
                self._queue.link(other, target)
            self._queue.detach(source)

    def _subtree(self, folder: str) -> list[str]:
        """The folder, and each recorded or pending path below it."""
        below = (path for tree in (self._index, self._queue) for path, _ in tree.below(folder))
        return [folder, *dict.fromkeys(below)]

    def _forget_file(self, pending: PendingPath) -> None:
        self._stop_waiting_for_close(pending)
        pending.forget_file()

    def _stop_waiting_for_close(self, pending: PendingPath) -> None:
        if pending.held_open:
            pending.note_not_held_open()
            self._queue.note_hint(pending.path)

    def _is_watched(self, path: str, is_dir: bool) -> bool:
        return self._volumes.is_reachable(parent_of(path)) and not self._volumes.watched.leaves_out(
            path, is_dir
        )

    def _leads_to_a_root(self, folder: str) -> bool:
        """Whether an unrecorded folder must be looked into: it is a passage, or has a nested root."""
        watched = self._volumes.watched
        return watched.is_passage(folder) or (watched.has_nested_tops and bool(watched.tops_within(folder)))

    def _note_hint(self, path: str, is_dir: bool, is_known: bool = False) -> PendingPath | None:
        """Make the path pending, unless it is not watched or the queue is full.

        A path that `is_known` comes from the index or the queue, and so counts as watched.
        """
        if self._queue.get(path) is None:
            if not (is_known or self._is_watched(path, is_dir)):
                return None
            if len(self._queue) >= MAX_PENDING_PATHS:
                self._scans.events_lost(path, f"more than {MAX_PENDING_PATHS} changed paths were waiting")
                return None
        return self._queue.note_hint(path)
