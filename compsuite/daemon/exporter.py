"""The metrics' names, and the HTTP server for them. Imported only when `metrics.listen` is set."""

import socket
import socketserver
import threading
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from prometheus_client import CollectorRegistry, MetricsHandler
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from compsuite import __version__
from compsuite.records.text import escape_controls

if TYPE_CHECKING:
    from compsuite.daemon.metrics import Sample

MAX_CONNECTIONS = 16
SILENCE_SECONDS = 5
SHUTDOWN_POLL_SECONDS = 0.1


class _Handler(MetricsHandler):
    timeout = SILENCE_SECONDS


class Exporter(socketserver.ThreadingTCPServer):
    """The library's own server takes any number of connections for any time, and they would use up the
    descriptors that the ledger needs."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, address: tuple[str, int], sample: "Sample") -> None:
        self.sample = sample
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self._room = threading.Semaphore(MAX_CONNECTIONS)
        registry = CollectorRegistry()
        registry.register(self)
        super().__init__(address, _Handler.factory(registry))
        threading.Thread(target=self.serve_forever, args=(SHUTDOWN_POLL_SECONDS,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._room.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except (OSError, ValueError):
            pass  # The client has hung up, or sent no URL.
        finally:
            self._room.release()

    def collect(self) -> Iterator[Metric]:
        sample, now = self.sample, time.monotonic()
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


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"compsuite_{name}", meaning, value)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"compsuite_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([escape_controls(key)], value)
    return family
