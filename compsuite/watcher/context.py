"""What all parts of the watcher share: the state, the output, the settings and the time."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from compsuite.config.model import Watch
from compsuite.records.output import WatcherOutput
from compsuite.state.state import State


class WatchSettings:
    """The settings of a run. The parts read them here each time, so a reload reaches them all at once."""

    def __init__(self, watch: Watch, once: bool, full: bool) -> None:
        self.once = once
        """Make one pass, take no hints, and record each file as found without waiting for it to settle."""
        self.full = full
        """Hash every file in the first pass, changed or not."""
        self.load(watch)

    def load(self, watch: Watch) -> None:
        """Take the values of a config's `[watch]` section."""
        self.backend = watch.backend
        self.settle_seconds = watch.settle_seconds
        self.max_wait_seconds = max(watch.max_wait_seconds, watch.settle_seconds)
        self.poll_seconds = watch.poll_seconds
        self.rescan_seconds = watch.rescan_seconds
        self.rehash_days = watch.rehash_days
        self.max_hash_bytes = int(watch.max_hash_gib * 2**30)


class StepClock:
    """The time of the current step. It is read once a step, so all decisions in a step agree on it."""

    def __init__(self, read: Callable[[], float]) -> None:
        self._read = read
        self.now = read()
        """On the steady clock, in seconds. All timers use it."""
        self.wall_seconds = 0
        """On the wall clock. The ages of files use it."""

    def advance(self) -> float:
        """Begin a step, and return how many seconds have passed since the last."""
        before, self.now = self.now, self._read()
        self.wall_seconds = int(time.time())
        return self.now - before


@dataclass(frozen=True)
class WatcherContext:
    """The things that nearly every part of the watcher needs."""

    state: State
    output: WatcherOutput
    settings: WatchSettings
    clock: StepClock
