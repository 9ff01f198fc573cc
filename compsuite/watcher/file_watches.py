"""Files that have several names: hard links, and files that are mounted on others.

A write gives an event only in the folder of the name that it went through, which may lie outside the roots.
So such a file gets a watch of its own. Where it cannot have one, its root is polled.
"""

import errno
from collections.abc import Callable, Iterable

from compsuite.watcher.hint_source import Source
from compsuite.watcher.pending_queue import Dirty, Errand, Pending

# Watches are shared with the user's other programs, and the folders need them more.
MAX_FILE_WATCHES = 16_384


class SharedFiles:
    def __init__(self, pending: Pending, source: Callable[[], Source], scan_soon: Callable[[], None]) -> None:
        self._pending = pending
        self._source = source
        self._scan_soon = scan_soon
        self._unwatched_in: set[str] = set()
        self._is_at_limit = False

    def mask(self) -> int | None:
        """The inotify mask with which a worker is to watch such a file, if another watch can be had."""
        source = self._source()
        return None if self._is_at_limit or source.watched_files() >= MAX_FILE_WATCHES else source.file_mask

    def any_is_watched(self) -> bool:
        return self._source().watched_files() > 0

    def needs_polling(self, root: str) -> bool:
        return root in self._unwatched_in

    def start_pass(self, root: str) -> None:
        """The pass will find the files that are still without a watch."""
        self._unwatched_in.discard(root)

    def reset_limit(self) -> None:
        self._is_at_limit = False

    def listed(self, root: str, paths: Iterable[str], errand: Errand) -> None:
        """Have those looked at that have no watch yet, since the look adds it."""
        source = self._source()
        for path in (path for path in paths if not source.is_watching_file(path)):
            if self.mask() is None:
                self._unwatched_in.add(root)
                return
            if self._pending.get(path) is None:
                self._pending.add(path, "scan", 0, errand)

    def looked(self, root: str, dirty: Dirty, found: tuple[int | None, int] | None) -> None:
        """`found` is the file's watch and its link count, or None if the path has no such file now."""
        watch, links = found or (None, 0)
        names = self._source().register_file(dirty.path, watch if watch and watch > 0 else None)
        self._is_at_limit |= watch == -errno.ENOSPC
        if found and watch in (None, -errno.ENOSPC) and root not in self._unwatched_in:
            self._unwatched_in.add(root)
            self._scan_soon()
        elif 0 < names < links and dirty.source == "event" and (dirty.births or dirty.fresh):
            # A new link gives no event for the file's older name, which only a pass can find.
            self._scan_soon()
