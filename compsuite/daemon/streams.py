"""Standard output and error, written from a thread: a reader that stalls must not stop the watching."""

import contextlib
import io
import os
import select
import threading
import time
from collections.abc import Callable

MAX_WAITING_BYTES = 16 << 20
PIECE_BYTES = 4096
PATIENCE_SECONDS = 1.0


def fill_closed_streams() -> None:
    """Open the null device on descriptors 0 to 2 if they are closed.

    Otherwise a log could get one of those numbers, and with it whatever is printed.
    """
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)


class BufferedStream(io.TextIOBase):
    """A stream whose `write` never waits. If its buffer is full, lines are dropped and a note says so."""

    encoding = "utf-8"

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._waiting = bytearray()
        self._dropped = 0
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def isatty(self) -> bool:
        return os.isatty(self._fd)

    def write(self, text: str) -> int:
        with self._changed:
            if len(self._waiting) > MAX_WAITING_BYTES:
                self._dropped += text.count("\n")
                return len(text)
            if self._dropped:
                self._waiting += b"compsuite: %d lines were dropped here, unread\n" % self._dropped
                self._dropped = 0
            self._waiting += text.encode(errors="backslashreplace")
            if self._thread is None:
                self._thread = threading.Thread(target=self._write_waiting, daemon=True)
                self._thread.start()
        return len(text)

    def drain(self, in_a_hurry: Callable[[], bool]) -> None:
        """Wait until all is written, or the reader stalls for a second.

        If `in_a_hurry()` is true, wait one second in total.
        """
        deadline = time.monotonic() + PATIENCE_SECONDS
        with self._changed:
            while self._waiting and self._changed.wait(deadline - time.monotonic()):
                if not in_a_hurry():
                    deadline = time.monotonic() + PATIENCE_SECONDS

    def _write_waiting(self) -> None:
        while piece := self._next_piece():
            written = len(piece)
            with contextlib.suppress(OSError):
                select.select([], [self._fd], [])
                written = os.write(self._fd, piece)
            with self._changed:
                del self._waiting[:written]
                self._changed.notify_all()

    def _next_piece(self) -> bytes:
        """Return whole lines where possible, so that two streams to one pipe do not mix theirs."""
        with self._changed:
            if not self._waiting:
                self._thread = None
            end = self._waiting.rfind(b"\n", 0, PIECE_BYTES) + 1 or self._waiting.find(b"\n") + 1
            return bytes(self._waiting[: end or None])
