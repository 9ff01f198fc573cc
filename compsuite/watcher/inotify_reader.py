"""Our Linux emitter for watchdog: a thread that drains the kernel's inotify queue, and does nothing else.

The stock one loses folders that are created and renamed quickly, and says nothing. This one also passes
by watchdog's event queue, which is unbounded and costs more per event than hashing a small file.
"""

import contextlib
import os
import select
import threading
from typing import Any

from inotify_simple import INotify
from watchdog.observers.api import EventEmitter

MAX_INBOX_BYTES = 16 << 20
READ_BYTES = 256 << 10
BATCH_SECONDS = 0.002


class Inbox:
    """Raw inotify events, in the kernel's order."""

    def __init__(self) -> None:
        self.inotify = INotify(nonblocking=True)
        self.wake_fd, self._waker = os.pipe()
        for fd in (self.wake_fd, self._waker):
            os.set_blocking(fd, False)
        self._lock = threading.Lock()
        self._data = bytearray()
        self._overflowed = False

    def fill(self) -> None:
        with self._lock:
            was_empty = not self._data
            self._drain()
            if was_empty and self._data:
                with contextlib.suppress(BlockingIOError):
                    os.write(self._waker, b".")

    def take(self) -> tuple[bytes, bool]:
        """All events up to this moment, and whether any were dropped for want of room."""
        with self._lock:
            with contextlib.suppress(BlockingIOError):
                os.read(self.wake_fd, 4096)
            # Not left to the thread: a look's result must never be judged before the hints that preceded it.
            self._drain()
            taken = bytes(self._data), self._overflowed
            self._data, self._overflowed = bytearray(), False
        return taken

    def close(self) -> None:
        self.inotify.close()
        os.close(self.wake_fd)
        os.close(self._waker)

    def _drain(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self.inotify.fileno(), READ_BYTES):
                if len(self._data) < MAX_INBOX_BYTES:
                    self._data += data
                else:
                    self._overflowed = True
                if len(data) < READ_BYTES // 2:
                    return


class LinuxEmitter(EventEmitter):
    def __init__(self, *args: Any, inbox: Inbox, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._inbox = inbox
        self._poller = select.poll()
        self._poller.register(inbox.inotify.fileno(), select.POLLIN)

    def queue_events(self, timeout: float) -> None:
        if self._poller.poll(timeout * 1000):
            self._inbox.fill()
            self.stopped_event.wait(BATCH_SECONDS)
