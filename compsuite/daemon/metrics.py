"""Prometheus metrics: sampled by the loop, and served from other threads, which touch only the sample."""

import math
import time
from typing import TYPE_CHECKING, NamedTuple

from compsuite.errors import describe
from compsuite.journal.writer import Writer
from compsuite.query.status import RootHealth, SinkHealth, root_health, sink_health
from compsuite.records.severity import Severity
from compsuite.records.times import seconds_of
from compsuite.watcher.watcher import Watcher

if TYPE_CHECKING:
    from compsuite.daemon.exporter import Exporter

LISTEN_RETRY_SECONDS = 5
# Finding the oldest change takes a look at every one that waits.
LAG_SAMPLE_SECONDS = 1.0


class Sample(NamedTuple):
    """Times are by `time.monotonic`, so that ages go on growing while the loop stands still."""

    ready: bool
    recording: bool
    events: dict[str, int]
    last_error_timestamp: float
    """Unlike the other times, in seconds since 1970; 0 if there has been no Error."""
    entries: int
    waiting: int
    waiting_since: float | None
    sealed_at: float | None
    heartbeat_seconds: float
    roots: list[RootHealth]
    sinks: list[SinkHealth]


class MetricsService:
    """Not a Sidecar, as it has most to tell while no commit can be made."""

    def __init__(self, writer: Writer, watcher: Watcher) -> None:
        self._writer = writer
        self._watcher = watcher
        self._listen = ""
        self._exporter: Exporter | None = None
        self._retry_at = 0.0
        self._waiting_since: float | None = None
        self._lag_sampled_at = -math.inf

    def step(self, ready: bool) -> None:
        if (listen := self._writer.config.metrics.listen) != self._listen:
            self.close()
            self._listen, self._retry_at = listen, 0.0
        if self._exporter is not None:
            self._exporter.sample = self._sample(ready)
        elif listen and time.monotonic() >= self._retry_at:
            self._open(self._sample(ready))

    def close(self) -> None:
        if self._exporter is not None:
            self._exporter.close()
            self._exporter = None

    def _open(self, sample: Sample) -> None:
        """A port that is taken is no reason to stop the audit."""
        try:
            from compsuite.daemon.exporter import Exporter

            self._exporter = Exporter(self._writer.config.metrics.address, sample)
            self._writer.console.note("serving metrics", listen=self._listen)
        except (OSError, ImportError) as error:
            if not self._retry_at:
                advice = "free the port or change metrics.listen; it is tried again meanwhile"
                self._writer.console.note(
                    "metrics not served", listen=self._listen, cause=describe(error), advice=advice
                )
            self._retry_at = time.monotonic() + LISTEN_RETRY_SECONDS

    def _sample(self, ready: bool) -> Sample:
        writer, state, now = self._writer, self._writer.state, time.monotonic()
        if not self._watcher.waiting:
            self._waiting_since = None
        elif now >= self._lag_sampled_at + LAG_SAMPLE_SECONDS:
            self._lag_sampled_at, self._waiting_since = now, now - self._watcher.longest_wait()
        sealed, last_error = state.activity.last_ts, state.activity.last_error_ts
        return Sample(
            ready=ready,
            recording=not writer.outage,
            events={severity.value: writer.recorder.counts[severity] for severity in Severity},
            last_error_timestamp=seconds_of(last_error) if last_error else 0,
            entries=len(state.index),
            waiting=self._watcher.waiting,
            waiting_since=self._waiting_since,
            sealed_at=now - max(0, time.time() - seconds_of(sealed)) if sealed else None,
            heartbeat_seconds=writer.config.seal.heartbeat_seconds,
            roots=root_health(state),
            sinks=sink_health(state),
        )
