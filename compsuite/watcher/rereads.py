"""Reads files again although they show no change: unreadable ones, all in rotation, and requested ones."""

import itertools
import time
from collections import deque
from collections.abc import Iterable, Iterator

from compsuite.records.entry import INODE_BYTES, is_folder
from compsuite.records.record import new_record
from compsuite.records.times import DAY_SECONDS, now, seconds_of
from compsuite.watcher.context import WatcherContext
from compsuite.watcher.pending_path import WaitGroup
from compsuite.watcher.pending_queue import PendingQueue
from compsuite.watcher.scan_schedule import ScanSchedule
from compsuite.watcher.worker.protocol import FORCE_READ

# With the default of 30 days, a slice of the files is due every hour.
SLICES_PER_PERIOD = 720
MAX_PENDING_REHASHES = 1024
ENTRIES_PER_STEP = 5000
# Multiplying by this spreads consecutive inode numbers evenly over the period (Fibonacci hashing).
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


class UnreadableRetries:
    """Tries unreadable paths again. An IO error or a missing right can end with no trace in the stat."""

    def __init__(self, context: WatcherContext, queue: PendingQueue, schedule: ScanSchedule) -> None:
        self._index = context.state.index
        self._settings = context.settings
        self._clock = context.clock
        self._queue = queue
        self._schedule = schedule
        self._timers: dict[str, tuple[float, float]] = {}
        """By path: when it is tried next, and the pause before that, which doubles each time."""

    def tick(self) -> None:
        """Try the paths whose pause is over."""
        moment, timers = self._clock.now, {}
        for path in self._index.unreadable:
            settings = self._settings.of(path)
            due, pause = self._timers.get(path) or (moment + settings.poll_seconds, settings.poll_seconds)
            if due <= moment:
                pause = min(2 * pause, max(settings.rescan_seconds, settings.poll_seconds))
                due = moment + pause
                if is_folder(self._index.get(path)):
                    self._schedule.scan_folder(path)
                else:
                    self._queue.ensure(path, "scan")
            timers[path] = due, pause
        self._timers = timers


class RequestedReads:
    """Reads recorded files whose content is wanted, a limited number at a time."""

    def __init__(self, context: WatcherContext, queue: PendingQueue, schedule: ScanSchedule) -> None:
        self._index = context.state.index
        self._queue = queue
        self._schedule = schedule
        self._wait_group = WaitGroup()
        self._paths: deque[str] = deque()

    @property
    def is_under_way(self) -> bool:
        return bool(self._paths or self._wait_group.count)

    def add(self, paths: Iterable[str]) -> None:
        self._paths.extend(paths)

    def step(self) -> None:
        """Queue some more of the files. It waits for the scans, or a moved file would seem deleted."""
        if not self._paths or self._schedule.is_listing or not self._schedule.first_pass_is_over:
            return
        for _ in range(min(len(self._paths), MAX_PENDING_REHASHES - self._wait_group.count)):
            pending = self._queue.get(path := self._paths.popleft())
            if pending is None:
                if self._index.get(path):
                    self._queue.add_reread(path, "scan", self._wait_group)
            elif pending.is_claimed:
                self._paths.append(path)
            else:
                pending.add_probe_flags(FORCE_READ)


class RollingRehash:
    """Hashes every file once in `rehash_days`, a slice at a time.

    Each inode has a fixed moment in the period, so only how far the rotation has come is remembered.
    """

    def __init__(self, context: WatcherContext, queue: PendingQueue) -> None:
        self._state = context.state
        self._output = context.output
        self._settings = context.settings
        self._queue = queue
        self._wait_group = WaitGroup()
        self._slice: Iterator[str | None] | None = None
        """The rest of the index, which is still to be searched for due files."""
        self._through: str | None = None
        """The time up to which the rotation will have come when the current slice is done."""

    @property
    def is_under_way(self) -> bool:
        return self._through is not None

    @property
    def has_work(self) -> bool:
        """Whether the next `step` can queue more files."""
        return self._slice is not None and self._wait_group.count < MAX_PENDING_REHASHES

    def start_if_due(self) -> None:
        periods = [it.rehash_days * DAY_SECONDS for it in self._settings.in_use if it.rehash_days]
        last = self._state.coverage.rehashed_through
        if not periods or self.is_under_way:
            return
        elapsed = time.time() - seconds_of(last) if last else -1
        if elapsed < 0 or elapsed >= max(min(periods) / SLICES_PER_PERIOD, 1):
            self._through = now()
            if last and elapsed > 0:
                self._slice = self._due_files(seconds_of(last), seconds_of(self._through))

    def step(self) -> None:
        """Queue some more of the slice's files, and record the slice once all have been read."""
        if self._slice is not None and self.has_work:
            paths = list(itertools.islice(self._slice, ENTRIES_PER_STEP))
            self._slice = self._slice if paths else None
            for path in filter(None, paths):
                self._queue.add_reread(path, "scan", self._wait_group)
        if self._through is not None and self._slice is None and self._wait_group.count == 0:
            self._output.record(new_record("SCAN", None, "rehash") | {"through": self._through})
            self._through = None

    def _due_files(self, since: float, through: float) -> Iterator[str | None]:
        """The files whose moment in the period of their root lies between two times.

        It yields None for each other entry, so that a step's work is bounded however few are due.
        """
        for path, packed in self._state.index.below(""):
            phase = int.from_bytes(packed[INODE_BYTES], "little") * _GOLDEN_RATIO % 2**64 / 2**64
            period = self._settings.of(path).rehash_days * DAY_SECONDS
            is_due = period and (phase - since / period) % 1 < (through - since) / period
            yield path if is_due and not is_folder(packed) else None
