"""What a run shows: for a person at a terminal, or as structured lines for a service manager."""

import os
from functools import cached_property
from typing import Any

import orjson

from compsuite.daemon.notify import Notifier
from compsuite.daemon.signals import Signals
from compsuite.daemon.streams import BufferedStream, fill_closed_streams
from compsuite.records.fields import Record
from compsuite.records.lines import event_line
from compsuite.records.text import as_text, dumps, escape_controls

# A burst of Warnings belongs in the audit log, not in the system's log.
MAX_LOGGED_PER_COMMIT = 20
PROGRESS_AFTER_SECONDS = 0.5
# How a terminal shows the notes of a run. Any other note is shown as its name and its fields.
_SENTENCES = {
    "initialised": "Created {created}. Key fingerprint (SHA-256): {fingerprint}",
    "started": "Started. Watching {roots}. The logs are in {logs}.",
    "ready": "Ready. Files and folders on record: {entries}. Ctrl-C stops it.",
    "reloaded": "Reloaded the config. Watching {roots}.",
    "serving metrics": "Serving metrics on {listen}.",
    "warning": "Warning: {advice}",
}


class Console:
    """Shows only the Errors, on standard error. The Python API and short runs use it as it is.

    It implements `journal.recorder.Display`, which describes the methods.
    """

    def __init__(self, signals: Signals | None = None) -> None:
        fill_closed_streams()
        self.notifier = Notifier()
        """Sends systemd's notifications. The default one sends nothing."""
        self.signals = signals or Signals()
        self._out = BufferedStream(1)
        self._err = BufferedStream(2)

    def alert(self, lines: str) -> None:
        self._err.write(lines)

    def anchor(self, seal: bytes) -> None: ...

    def note(self, event: str, **fields: Any) -> None: ...

    def warn(self, text: str) -> None:
        """Show a warning about the set-up."""

    def show_warnings(self, warnings: list[Record], ts: str) -> None: ...

    def progress(self, done: int, total: int | None, seconds: float) -> None:
        """Show how far the first scan has come after so many seconds."""

    def end_progress(self) -> None: ...

    def close(self) -> None:
        self.end_progress()
        for stream in (self._err, self._out):
            stream.drain(lambda: self.signals.stop)


class ServiceConsole(Console):
    """For a service manager: anchors on standard output, and one JSON object a line on standard error."""

    @cached_property
    def _log(self) -> Any:
        # Imported late: it takes longer than the whole of a small scan.
        import structlog

        return structlog.wrap_logger(
            structlog.WriteLogger(self._err),  # type: ignore[arg-type]
            processors=[
                structlog.processors.add_log_level,
                structlog.processors.TimeStamper(fmt="iso", key="ts"),
                lambda _, __, fields: dumps(fields).decode(),
            ],
        )

    def anchor(self, seal: bytes) -> None:
        self._out.write(_seal_in_short(seal) if self._out.isatty() else seal.decode())

    def note(self, event: str, **fields: Any) -> None:
        self._log.info(event, **fields)

    def warn(self, text: str) -> None:
        self._log.warning("setup-warning", reason=text)

    def show_warnings(self, warnings: list[Record], ts: str) -> None:
        for record in warnings[:MAX_LOGGED_PER_COMMIT]:
            event = record["event"]
            fields = {key: event[key] for key in ("severity", "rule", "path", "reason")}
            self._log.warning(event["event"], **fields, id=record["action_id"])
        if len(warnings) > MAX_LOGGED_PER_COMMIT:
            self._log.warning("more-warnings", count=len(warnings) - MAX_LOGGED_PER_COMMIT)


class TerminalConsole(Console):
    """For a person: coloured lines, and a progress bar during the first scan."""

    def __init__(self, signals: Signals) -> None:
        from rich.console import Console as Screen

        super().__init__(signals)
        self._screen = Screen(file=self._err, highlight=False)  # type: ignore[arg-type]
        self._bar: Any = None

    def alert(self, lines: str) -> None:
        self._screen.out(lines, style="bold red", end="")

    def anchor(self, seal: bytes) -> None:
        if self._out.isatty():
            self._screen.out(_seal_in_short(seal), style="dim", end="")
        else:
            self._out.write(seal.decode())

    def note(self, event: str, **fields: Any) -> None:
        words = {
            key: ", ".join(it) if isinstance(it, list) else it for key, it in fields.items() if it is not None
        }
        details = "".join(f". {key.capitalize()}: {value}" for key, value in words.items()) + "."
        text = _SENTENCES[event].format_map(words) if event in _SENTENCES else event.capitalize() + details
        self._screen.out(escape_controls(as_text(text)))

    def warn(self, text: str) -> None:
        self._screen.out(escape_controls(f"Warning: {text}"), style="yellow")

    def show_warnings(self, warnings: list[Record], ts: str) -> None:
        if warnings:
            self._screen.out("".join(event_line(record, ts) for record in warnings), style="yellow", end="")

    def progress(self, done: int, total: int | None, seconds: float) -> None:
        if seconds <= PROGRESS_AFTER_SECONDS:
            return
        if self._bar is None:
            from rich import progress

            columns = (
                "Scanning",
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TimeElapsedColumn(),
            )
            self._bar = progress.Progress(
                *columns, console=self._screen, transient=True, redirect_stdout=False, redirect_stderr=False
            )
            self._bar.add_task("", total=None, completed=done)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=done, total=total)

    def end_progress(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None


def _seal_in_short(seal: bytes) -> str:
    """A SEAL line for a person. Only a file or a pipe can keep the whole line as an anchor."""
    record = orjson.loads(seal)
    return f"Sealed commit {record['commit']} at {record['ts']}\n"


def choose_console(signals: Signals) -> Console:
    return TerminalConsole(signals) if os.isatty(2) else ServiceConsole(signals)
