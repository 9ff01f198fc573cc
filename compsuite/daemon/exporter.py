"""The Prometheus metrics, and their HTTP server. Imported only when `metrics.listen` is set.

The loop takes a `Sample` at each step. The server's threads touch nothing but that sample.
"""

import math
import socket
import socketserver
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, MetricsHandler
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from compsuite.journal.writer import Writer
from compsuite.query.status import RootHealth, SinkHealth, root_health, sink_health
from compsuite.records.severity import Severity
from compsuite.records.text import escape_controls
from compsuite.records.times import seconds_of
from compsuite.version import __version__
from compsuite.watcher.watcher import Watcher

MAX_CONNECTIONS = 16
SILENCE_SECONDS = 5
SHUTDOWN_POLL_SECONDS = 0.1
# The lag is not worked out at every step, since that means going through all waiting paths.
LAG_SAMPLE_SECONDS = 1.0


class Sample(NamedTuple):
    """The metrics' values at one step of the loop.

    Times are by `time.monotonic`, so that ages go on growing while the loop stands still.
    """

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
    open_findings: dict[str, int]


class Sampler:
    """Takes a `Sample` from the writer and the watcher, on the loop's thread."""

    def __init__(self, writer: Writer, watcher: Watcher) -> None:
        self._writer = writer
        self._watcher = watcher
        self._waiting_since: float | None = None
        self._lag_sampled_at = -math.inf

    def take(self, ready: bool) -> Sample:
        writer, state, now = self._writer, self._writer.state, time.monotonic()
        if not self._watcher.waiting:
            self._waiting_since = None
        elif now >= self._lag_sampled_at + LAG_SAMPLE_SECONDS:
            self._lag_sampled_at, self._waiting_since = now, now - self._watcher.longest_wait()
        sealed, last_error = state.activity.last_ts, state.activity.last_error_ts
        return Sample(
            ready=ready,
            recording=not writer.outage.is_active,
            events={severity.value: writer.recorder.counts[severity] for severity in Severity},
            last_error_timestamp=seconds_of(last_error) if last_error else 0,
            entries=len(state.index),
            waiting=self._watcher.waiting,
            waiting_since=self._waiting_since,
            sealed_at=now - max(0, time.time() - seconds_of(sealed)) if sealed else None,
            heartbeat_seconds=writer.config.seal.heartbeat_seconds,
            roots=root_health(state),
            sinks=sink_health(state),
            open_findings=state.findings.open_by_status(),
        )


class _Handler(MetricsHandler):
    timeout = SILENCE_SECONDS


class Exporter(socketserver.ThreadingTCPServer):
    """Serves the last sample, to a bounded number of clients.

    The library's own server takes any number of connections for any time, and they would use up the
    descriptors that the ledger needs.
    """

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, address: tuple[str, int], sampler: Sampler, ready: bool) -> None:
        self._sampler = sampler
        self.refresh(ready)
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self._free_slots = threading.Semaphore(MAX_CONNECTIONS)
        registry = CollectorRegistry()
        registry.register(self)
        super().__init__(address, _Handler.factory(registry))
        threading.Thread(target=self.serve_forever, args=(SHUTDOWN_POLL_SECONDS,), daemon=True).start()

    def refresh(self, ready: bool) -> None:
        self._sample = self._sampler.take(ready)

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._free_slots.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except (OSError, ValueError):
            pass  # The client has hung up, or sent no URL.
        finally:
            self._free_slots.release()

    def collect(self) -> Iterator[Metric]:
        sample, now = self._sample, time.monotonic()
        events = CounterMetricFamily("compsuite_events", "Events of this run.", labels=["severity"])
        for severity, count in sample.events.items():
            events.add_metric([severity], count)
        yield events
        meaning = "When the last Error was recorded, by any run; 0 if none was."
        yield _gauge("last_error_timestamp_seconds", meaning, sample.last_error_timestamp)
        yield _gauges("build_info", "The version that runs.", "version", {__version__: 1})
        yield _gauge("ready", "1 once the first scan is committed.", sample.ready)
        yield _gauge("recording", "0 while the log folder takes no writes.", sample.recording)
        yield _gauge("entries", "Files and folders in the index.", sample.entries)
        yield _gauge("waiting_paths", "Paths that may have changed and are not recorded yet.", sample.waiting)
        lag = 0 if sample.waiting_since is None else now - sample.waiting_since
        yield _gauge("lag_seconds", "How long the oldest such path has waited.", lag)
        if sample.sealed_at is not None:
            yield _gauge("last_seal_age_seconds", "Time since the last commit.", now - sample.sealed_at)
        yield _gauge("heartbeat_seconds", "The longest time between commits.", sample.heartbeat_seconds)
        healthy = {root.path: not root.lost for root in sample.roots}
        yield _gauges("root_healthy", "0 while the root, or a mount below it, is lost.", "root", healthy)
        backlogs = {sink.name: sink.backlog for sink in sample.sinks}
        yield _gauges("sink_backlog", "Errors that the sink has not taken yet.", "sink", backlogs)
        failing = {sink.name: sink.failing for sink in sample.sinks}
        yield _gauges("sink_failing", "1 if the sink's last attempt failed.", "sink", failing)
        yield _gauges(
            "open_findings", "Findings that nobody has approved yet.", "status", sample.open_findings
        )


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"compsuite_{name}", meaning, value)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"compsuite_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([escape_controls(key)], value)
    return family
