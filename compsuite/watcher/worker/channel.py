"""The worker's end of the line to the loop."""

import marshal
import os
import signal
import sys
import time
from typing import Any

from compsuite.watcher.worker.protocol import HEADER_BYTES, PART, frame

JOB_SECONDS = 0.05
PING_SECONDS = 0.5


class Channel:
    def __init__(self) -> None:
        self.cancelled = False
        self._started = self._spoke = 0.0
        # A service manager signals every process of the unit. What was read must still reach the ledger.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._cancel)
        # SIGIO comes when a writer meets the lease of a probe.
        for number in (signal.SIGHUP, signal.SIGIO):
            signal.signal(number, signal.SIG_IGN)

    def _cancel(self, *_: object) -> None:
        self.cancelled = True

    def receive(self) -> Any:
        """The next request, or None once the loop is gone."""
        size = int.from_bytes(sys.stdin.buffer.read(HEADER_BYTES), "little")
        data = sys.stdin.buffer.read(size)
        self.cancelled = False
        self._started = self._spoke = time.monotonic()
        return marshal.loads(data) if size and len(data) == size else None

    def send(self, tag: int, payload: Any) -> None:
        rest = memoryview(frame((tag, payload)))
        try:
            while rest:
                rest = rest[os.write(0, rest) :]
        except OSError:
            sys.exit(0)
        self._spoke = time.monotonic()

    def ping(self) -> bool:
        """Show that a long job is alive, if it is time to. Returns whether it was."""
        due = time.monotonic() - self._spoke > PING_SECONDS
        if due:
            self.send(PART, [])
        return due

    def time_is_up(self) -> bool:
        """A job hands back what it has not begun, so that urgent work never waits long."""
        return self.cancelled or time.monotonic() - self._started > JOB_SECONDS
