"""The thread that drains the kernel's inotify queue into a bounded buffer, and does nothing else.

It stands in for watchdog's Linux emitter, which silently loses folders that are created and renamed quickly.
It also bypasses watchdog's event queue, which is unbounded and costs more per event than a small file's hash.
"""

import contextlib
import os
import select
import threading
from typing import Any

from inotify_simple import INotify
from watchdog.observers import api

MAX_BUFFER_BYTES = 16 << 20
READ_BYTES = 256 << 10
BATCH_SECONDS = 0.002


class InotifyBuffer:
    """An inotify instance, and its raw events that have not been taken yet, in the kernel's order."""

    def __init__(self) -> None:
        self.inotify = INotify(nonblocking=True)
        self.wake_fd, self._wake_writer = os.pipe()
        for fd in (self.wake_fd, self._wake_writer):
            os.set_blocking(fd, False)
        self._lock = threading.Lock()
        self._data = bytearray()
        self._overflowed = False

    def fill(self) -> None:
        """Read what the kernel has, and wake the loop if the buffer was empty."""
        with self._lock:
            was_empty = not self._data
            self._drain()
            if was_empty and self._data:
                with contextlib.suppress(BlockingIOError):
                    os.write(self._wake_writer, b".")

    def take(self) -> tuple[bytes, bool]:
        """Return all events up to this moment, and whether any were dropped for want of room."""
        with self._lock:
            with contextlib.suppress(BlockingIOError):
                os.read(self.wake_fd, 4096)
            # Not left to the thread: a probe's result must never be taken before the hints that preceded it.
            self._drain()
            taken = bytes(self._data), self._overflowed
            self._data, self._overflowed = bytearray(), False
        return taken

    def close(self) -> None:
        self.inotify.close()
        os.close(self.wake_fd)
        os.close(self._wake_writer)

    def _drain(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self.inotify.fileno(), READ_BYTES):
                if len(self._data) < MAX_BUFFER_BYTES:
                    self._data += data
                else:
                    self._overflowed = True
                if len(data) < READ_BYTES // 2:
                    return


class InotifyReader(api.EventEmitter):
    """The thread, in the form of a watchdog emitter. It waits a little after each read, to batch events."""

    def __init__(self, *args: Any, buffer: InotifyBuffer, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._buffer = buffer
        self._poller = select.poll()
        self._poller.register(buffer.inotify.fileno(), select.POLLIN)

    def queue_events(self, timeout: float) -> None:
        if self._poller.poll(timeout * 1000):
            self._buffer.fill()
            self.stopped_event.wait(BATCH_SECONDS)
