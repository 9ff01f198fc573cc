"""Watches for files that have several names: hard links, and files that are mounted on others.

A write gives an event only in the folder of the name that it went through, which may lie outside the roots.
So such a file gets a watch of its own. Where it cannot have one, its root is polled.
"""

import errno
from collections.abc import Iterable

from compsuite.watcher.backend import Backend
from compsuite.watcher.pending_path import PendingPath, WaitGroup
from compsuite.watcher.pending_queue import PendingQueue

# The kernel's limit on watches is shared with the user's other programs, and the folders need them more.
MAX_FILE_WATCHES = 16_384


class FileWatches:
    """Gets an inotify watch for each file with several names, and tracks the roots where one has none."""

    def __init__(self, queue: PendingQueue, backend: Backend) -> None:
        self._queue = queue
        self._backend = backend
        self._roots_with_unwatched: set[str] = set()
        self._is_at_kernel_limit = False

    def mask(self) -> int | None:
        """The inotify mask with which a worker is to watch such a file. None if no watches are left."""
        source = self._backend.source
        is_full = self._is_at_kernel_limit or source.file_watch_count() >= MAX_FILE_WATCHES
        return None if is_full else source.file_mask

    def any_is_watched(self) -> bool:
        return self._backend.source.file_watch_count() > 0

    def needs_polling(self, root: str) -> bool:
        return root in self._roots_with_unwatched

    def start_pass(self, root: str) -> None:
        """Forget that the root has unwatched files. The pass will find those that still are."""
        self._roots_with_unwatched.discard(root)

    def reset_limit(self) -> None:
        """Try again to add watches, since the kernel's limit may have been raised."""
        self._is_at_kernel_limit = False

    def note_listed(self, root: str, paths: Iterable[str], wait_group: WaitGroup) -> None:
        """Queue a probe for each of these files that has no watch yet. The probe adds the watch."""
        source = self._backend.source
        for path in (path for path in paths if not source.is_watching_file(path)):
            if self.mask() is None:
                self._roots_with_unwatched.add(root)
                return
            if self._queue.get(path) is None:
                self._queue.add(path, "scan", 0, wait_group)

    def note_probed(self, root: str, pending: PendingPath, found: tuple[int | None, int] | None) -> bool:
        """Register the watch that a probe has added, and return whether a scan is needed soon.

        `found` is the file's watch and its link count, or None if the path has no such file now.
        """
        watch, link_count = found or (None, 0)
        name_count = self._backend.source.register_file(pending.path, watch if watch and watch > 0 else None)
        self._is_at_kernel_limit |= watch == -errno.ENOSPC
        if found and watch in (None, -errno.ENOSPC) and root not in self._roots_with_unwatched:
            self._roots_with_unwatched.add(root)
            return True
        # A new link gives no event for the file's older name, which only a pass can find.
        is_new_name = pending.source == "event" and (pending.create_count > 0 or pending.is_after_baseline)
        return 0 < name_count < link_count and is_new_name
