"""A worker's end of its connection to the daemon: requests, answers, signs of life and inotify watches."""

import ctypes
import marshal
import os
import signal
import sys
import time
from typing import Any

from compsuite.watcher.worker.protocol import HEADER_BYTES, PART, frame

JOB_SECONDS = 0.05
PING_SECONDS = 0.5
_LIBC = ctypes.CDLL(None, use_errno=True)


class Channel:
    """Takes requests from standard input, which is a socket, and sends the answers back through it."""

    def __init__(self, inotify: int | None) -> None:
        self.cancelled = False
        self._inotify = inotify
        self._job_started_at = self._last_sent_at = 0.0
        # A signal only ends the job early, since what was read must still reach the ledger.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._cancel)

    def _cancel(self, *_: object) -> None:
        self.cancelled = True

    def receive(self) -> Any:
        """The next request, or None once the loop is gone."""
        size = int.from_bytes(sys.stdin.buffer.read(HEADER_BYTES), "little")
        data = sys.stdin.buffer.read(size)
        self.cancelled = False
        self._job_started_at = self._last_sent_at = time.monotonic()
        return marshal.loads(data) if size and len(data) == size else None

    def send(self, tag: int, payload: Any) -> None:
        """Send a message. If the daemon is gone, end the worker."""
        rest = memoryview(frame((tag, payload)))
        try:
            while rest:
                rest = rest[os.write(0, rest) :]
        except OSError:
            sys.exit(0)
        self._last_sent_at = time.monotonic()

    def ping(self) -> bool:
        """Show that a long job is alive, if it is time to. Returns whether it was."""
        due = time.monotonic() - self._last_sent_at > PING_SECONDS
        if due:
            self.send(PART, [])
        return due

    def time_is_up(self) -> bool:
        """Whether the job should hand back what it has not begun, so that urgent work never waits long."""
        return self.cancelled or time.monotonic() - self._job_started_at > JOB_SECONDS

    def restart_timer(self) -> None:
        """Give the job its full time again, after a costly step that its remaining items share."""
        self._job_started_at = time.monotonic()

    def add_watch(self, fd: int, mask: int) -> int:
        """Add an open file or folder to the loop's inotify instance. Returns the watch, or a negated errno.

        It goes by descriptor, so that what is watched is what was opened, wherever its path leads by now.
        """
        watch: int = _LIBC.inotify_add_watch(self._inotify, b"/proc/self/fd/%d" % fd, mask)
        return watch if watch >= 0 else -ctypes.get_errno()
