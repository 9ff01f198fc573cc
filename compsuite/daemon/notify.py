"""systemd's notify protocol, as in sd_notify(3): lines of `KEY=value`, in datagrams on a Unix socket."""

import contextlib
import os
import socket
import time
from collections.abc import Callable

from compsuite.records.text import as_text, escape_controls

MAX_PULSE_SECONDS = 1.0
PULSES_PER_WATCHDOG = 4
EXTEND_TIMEOUT = f"EXTEND_TIMEOUT_USEC={120 * 10**6}"
MAX_STATUS_CHARACTERS = 500
# How long READY=1 is held back for the replay and the first scan. After that it is sent while they go on,
# since a full disk or a hung root can make them endless, and the boot may be waiting for the start.
START_WAIT_SECONDS = 5.0


class Notifier:
    """Tells systemd that the daemon is ready, alive, reloading or stopping. With no address it does nothing.

    Only the loop's thread calls it. A thread of its own would go on feeding the watchdog for a stuck loop.
    """

    def __init__(self, address: str = "", watchdog_seconds: float = 0) -> None:
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._watchdog = ["WATCHDOG=1"] if watchdog_seconds else []
        self._pause = min(MAX_PULSE_SECONDS, watchdog_seconds / PULSES_PER_WATCHDOG or MAX_PULSE_SECONDS)
        self._due = 0.0
        self._ready_by: float | None = None
        self.is_ready = False
        self._ready_is_unsent = False

    @classmethod
    def from_environment(cls) -> "Notifier":
        """Make a notifier from systemd's variables, and remove them so that no child process uses them."""
        address, period, pid = (
            os.environ.pop(name, "") for name in ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")
        )
        is_watched = period.isdecimal() and pid in ("", str(os.getpid()))
        return cls(address, int(period) / 1e6 if is_watched else 0)

    def pulse(self, status: Callable[[], str]) -> None:
        """Say that the work goes on. Call it at every step: it sends only when that is due.

        The first call begins START_WAIT_SECONDS, so make it after the checks that should fail a start.
        """
        now = time.monotonic()
        if not self._address or now < self._due:
            return
        self._due = now + self._pause
        if self._ready_by is None:
            self._ready_by = now + START_WAIT_SECONDS
        if not self.is_ready and now >= self._ready_by:
            self.is_ready = self._ready_is_unsent = True
        phase = ["READY=1"] if self._ready_is_unsent else [] if self.is_ready else [EXTEND_TIMEOUT]
        text = escape_controls(as_text(status()))[:MAX_STATUS_CHARACTERS]
        if self._send(*phase, *self._watchdog, f"STATUS={text}"):
            self._ready_is_unsent = False

    def ready(self, status: Callable[[], str]) -> None:
        """End the start, or a reload."""
        self.is_ready = self._ready_is_unsent = True
        self._due = 0.0
        self.pulse(status)

    def reloading(self) -> None:
        """Say that a reload begins. `ready` ends it."""
        self._send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}", *self._watchdog)

    def stopping(self) -> None:
        self._send("STOPPING=1", EXTEND_TIMEOUT, "STATUS=Stopping")

    def _send(self, *lines: str) -> bool:
        """Send without waiting, and return whether that worked. systemd must not hold up the watching."""
        if self._address:
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.setblocking(False)
                sender.sendto("\n".join(lines).encode(), self._address)
                return True
        return False
