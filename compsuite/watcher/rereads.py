"""Reading again what shows no change: unreadable paths with a back-off, and every file in rotation."""

import itertools
import time
from collections.abc import Callable, Iterator

from compsuite.config.model import Watch
from compsuite.records.entry import INODE_BYTES, is_folder
from compsuite.records.record import new_record
from compsuite.records.times import DAY_SECONDS, now, seconds_of
from compsuite.state.state import State
from compsuite.watcher.context import Output
from compsuite.watcher.pending_queue import Errand, Pending
from compsuite.watcher.worker.protocol import FORCE

# With the default of 30 days, a slice of the files is due every hour.
SLICES = 720
MAX_OPEN_REHASHES = 1024
ENTRIES_PER_STEP = 5000
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


class Retries:
    """An IO error, or a right that was missing, can end with no trace in the stat."""

    def __init__(self, state: State, pending: Pending, explore: Callable[[str], None]) -> None:
        self._index = state.index
        self._pending = pending
        self._explore = explore
        self._waits: dict[str, tuple[float, float]] = {}

    def tick(self, watch: Watch) -> None:
        moment, waits = self._pending.now, {}
        for path in self._index.unreadable:
            due, pause = self._waits.get(path) or (moment + watch.poll_seconds, watch.poll_seconds)
            if due <= moment:
                pause = min(2 * pause, max(watch.rescan_seconds, watch.poll_seconds))
                due = moment + pause
                if is_folder(self._index.get(path)):
                    self._explore(path)
                else:
                    self._pending.mark(path, "scan")
            waits[path] = due, pause
        self._waits = waits


class Rehash(Errand):
    """Each inode has a fixed moment in the period, so only how far the rotation has come is remembered."""

    def __init__(self, state: State, out: Output, pending: Pending) -> None:
        self._state = state
        self._out = out
        self._pending = pending
        self._slice: Iterator[str | None] | None = None
        self._through: str | None = None

    @property
    def is_under_way(self) -> bool:
        return self._through is not None

    @property
    def can_go_on(self) -> bool:
        return self._slice is not None and self.open < MAX_OPEN_REHASHES

    def start_if_due(self, watch: Watch) -> None:
        period, last = watch.rehash_days * DAY_SECONDS, self._state.coverage.rehashed_through
        if not period or self.is_under_way:
            return
        elapsed = time.time() - seconds_of(last) if last else -1
        if elapsed < 0 or elapsed >= max(period / SLICES, 1):
            self._through = now()
            if last and elapsed > 0:
                self._slice = self._due_files(
                    seconds_of(last) / period, (seconds_of(self._through) - seconds_of(last)) / period
                )

    def step(self) -> None:
        if self._slice is not None and self.can_go_on:
            paths = list(itertools.islice(self._slice, ENTRIES_PER_STEP))
            self._slice = self._slice if paths else None
            for path in filter(None, paths):
                if self._pending.get(path) is None:
                    self._pending.add(path, "scan", 0, self).flags = FORCE
        if self._through is not None and self._slice is None and self.open == 0:
            self._out.record(new_record("SCAN", None, "rehash") | {"through": self._through})
            self._through = None

    def _due_files(self, start: float, share: float) -> Iterator[str | None]:
        """None for each entry that is not due, so that a step's work is bounded however few are."""
        for path, packed in self._state.index.below(""):
            phase = int.from_bytes(packed[INODE_BYTES], "little") * _GOLDEN_RATIO % 2**64 / 2**64
            yield path if (phase - start) % 1 < share and not is_folder(packed) else None
