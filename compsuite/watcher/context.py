"""What all parts of the watcher share: the state, the output, the settings and the time."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from compsuite.config.model import Watch
from compsuite.records.events import Equivalent
from compsuite.records.fields import Event, Record
from compsuite.state.state import State
from compsuite.watcher.worker.versions import KeepRequest, StagedVersion


class WatcherOutput(Protocol):
    """Where the watcher's events and records go. Each call has changed the state by the time it returns."""

    def file_event(
        self, event: Event, path: str, facts: tuple[str, ...], age: int, equivalent: Equivalent | None = None
    ) -> None:
        """Classify and record a file event. `age` is the file's age in seconds."""

    def is_error(self, event: Event, path: str, facts: tuple[str, ...]) -> bool:
        """Whether an Error rule matches the event. Nothing is recorded or counted."""

    def system_event(self, rule: str, path: str, reason: str, source: str) -> None:
        """Record an event about the watching itself, such as `root-lost`."""

    def record(self, record: Record) -> None:
        """Add a record that is not an event to the ledger."""


class VersionReceiver(Protocol):
    """Says of which files the workers are to stage the content, and takes what they have staged."""

    def request_for(self, paths: list[str]) -> KeepRequest | None:
        """The request for a job with these paths, or None if none of them is kept."""

    def receive(self, versions: list[StagedVersion]) -> None:
        """Take a job's versions. This comes before the events that the job leads to."""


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
