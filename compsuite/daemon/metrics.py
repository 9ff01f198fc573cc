"""Starting and stopping the Prometheus endpoint as `metrics.listen` says, and keeping its sample fresh."""

from typing import TYPE_CHECKING

from compsuite.errors import describe
from compsuite.journal.writer import Writer
from compsuite.timers import Backoff
from compsuite.watcher.watcher import Watcher

if TYPE_CHECKING:
    from compsuite.daemon.exporter import Exporter

LISTEN_RETRY_SECONDS = 5


class MetricsServer:
    """Starts, refreshes and stops the Prometheus endpoint.

    It is not a `Service`, since it reads the whole daemon and must keep running during a write outage.
    """

    def __init__(self, writer: Writer, watcher: Watcher) -> None:
        self._writer = writer
        self._watcher = watcher
        self._listen = ""
        self._exporter: Exporter | None = None
        self._retry = Backoff(writer.clock, LISTEN_RETRY_SECONDS)

    def step(self, ready: bool) -> None:
        if (listen := self._writer.config.metrics.listen) != self._listen:
            self.close()
            self._listen = listen
            self._retry.reset()
        if self._exporter is not None:
            self._exporter.refresh(ready)
        elif listen and self._retry.is_due:
            self._open(ready)

    def close(self) -> None:
        if self._exporter is not None:
            self._exporter.close()
            self._exporter = None

    def _open(self, ready: bool) -> None:
        """Begin to listen. A port that is taken is tried again, and is no reason to stop the watching."""
        writer = self._writer
        try:
            from compsuite.daemon.exporter import Exporter, Sampler

            self._exporter = Exporter(writer.config.metrics.address, Sampler(writer, self._watcher), ready)
            writer.display.note("serving metrics", listen=self._listen)
        except (OSError, ImportError) as error:
            if not self._retry.failures:
                advice = "free the port or change metrics.listen; it is tried again meanwhile"
                writer.display.note(
                    "metrics not served", listen=self._listen, cause=describe(error), advice=advice
                )
            self._retry.failed()
