"""Notices the removal of an immutable or append-only flag before the next scan does.

Most Linux kernels send no hint for `chattr`. Any flag can be set unseen until the next scan, but one can be
removed only from the few paths that have it, and a `stat` of each is cheap.
"""

from collections import deque

from compsuite.paths.tree import parent_of
from compsuite.watcher.backend import Backend
from compsuite.watcher.context import WatcherContext
from compsuite.watcher.pending_queue import PendingQueue
from compsuite.watcher.volumes import Volumes

PATHS_PER_TICK = 128


class FlagChecks:
    """Probes the immutable and append-only paths in rotation, in the roots that are not polled."""

    def __init__(
        self, context: WatcherContext, queue: PendingQueue, volumes: Volumes, backend: Backend
    ) -> None:
        self._index = context.state.index
        self._queue = queue
        self._volumes = volumes
        self._backend = backend
        self._waiting: deque[str] = deque()
        """The rest of the current round."""

    def tick(self) -> None:
        """Probe the next paths. Call it while no scan is listing, or a path that has moved seems deleted."""
        if not self._waiting:
            self._waiting.extend(self._index.flagged_paths())
        for _ in range(min(len(self._waiting), PATHS_PER_TICK)):
            path = self._waiting.popleft()
            if path in self._index.unreadable:
                continue
            place = self._volumes.place_of_path(parent_of(path), path)
            if place and self._backend.has_events(place.root) and self._volumes.is_reachable(place.volume):
                self._queue.ensure(path, "scan")
