"""A run without its watcher: the writer, the work beside it, and the requests that it answers."""

import contextlib
import sys
from importlib import import_module
from typing import Self

from compsuite.anchors import AnchorService
from compsuite.config.model import Config
from compsuite.control.server import ControlServer
from compsuite.daemon.console import Console
from compsuite.findings.audit_service import AuditService
from compsuite.findings.files import FindingFiles
from compsuite.findings.review import ReviewService
from compsuite.install.warnings import setup_warnings
from compsuite.journal.writer import Writer
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.inputs import read_config
from compsuite.records.record import Record
from compsuite.retention.service import RetentionService
from compsuite.roots import AcceptRootService
from compsuite.services import Service
from compsuite.silence import SilenceService
from compsuite.sinks.loading import load_transports
from compsuite.sinks.service import SinkService
from compsuite.timers import Clock
from compsuite.windows import WindowService


class Session:
    def __init__(self, file: str, command: str, console: Console) -> None:
        self._file = file
        self._command = command
        self._console = console

    def __enter__(self) -> Self:
        """The run's first records are added, and the first flush commits them."""
        with contextlib.ExitStack() as stack:
            stack.callback(self._console.close)
            reads: list[Record] = []
            config = read_config(self._file, reads)
            for warning in setup_warnings(config.effective(), self._file):
                self._console.warn(warning)
            transports = load_transports(config, reads)
            if self._command == "run":
                _import_ahead(config)
            folder = LogFolder(config.logs.dir)
            stack.callback(folder.release)
            self.writer = writer = Writer(
                folder, self._file, config, reads, self._console, Clock(), self._command
            )
            writer.start()
            self.anchors = AnchorService(writer)
            self.dispatcher = SinkService(writer, transports)
            self.windows = WindowService(writer)
            self.services: list[Service] = []
            pages = FindingFiles(writer)
            findings = ReviewService(writer, pages), AuditService(writer, pages), pages
            watching = (
                self.windows,
                SilenceService(writer),
                AcceptRootService(writer, lambda: self.windows.watcher),
            )
            for service in (self.anchors, self.dispatcher, RetentionService(writer), *watching, *findings):
                stack.callback(service.close)
                self.services.append(service)
            self.handlers = {
                name: each for service in self.services for name, each in service.handlers().items()
            }
            self.services.append(server := ControlServer(writer, self.handlers))
            stack.callback(server.close)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def is_busy(self) -> bool:
        return any(service.is_busy for service in self.services)

    def step(self, ready: bool) -> None:
        for service in self.services:
            service.step(ready)

    def stop(self) -> None:
        self.writer.flush_or_fail()
        for service in self.services:
            service.stop()
        self.writer.stop()


def _import_ahead(config: Config) -> None:
    """Import what a short run would import only on need. A daemon may outlive its installed package."""
    modules = ["compsuite.findings.audit_report", "compsuite.findings.audit", "tomli_w"]
    if sys.platform == "linux":
        modules.append("compsuite.watcher.inotify")
    if any(sink.type == "webhook" for sink in config.sinks):
        modules += "httpx", "httpcore"
    for name in modules:
        import_module(name)
