"""Where a query's answer goes: standard output, which may be a terminal or a pipe that closes early."""

import contextlib
import os
import select
import stat
import sys
import time
from collections.abc import Iterator

from compsuite.query.notices import Notices
from compsuite.records.text import as_text, escape_controls

FOLLOW_PAUSE_SECONDS = 0.2


class Output:
    def __init__(self) -> None:
        self.write = sys.stdout.buffer.write
        self.is_terminal = sys.stdout.isatty()
        self.notices = Notices(self._tell)

    def pause(self) -> None:
        """Hand on what was written, and wait. A reader that has gone is noticed without a further write."""
        sys.stdout.flush()
        if not stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode):
            time.sleep(FOLLOW_PAUSE_SECONDS)
            return
        pipe = select.poll()
        pipe.register(sys.stdout, select.POLLERR | select.POLLHUP)
        if pipe.poll(FOLLOW_PAUSE_SECONDS * 1000):
            raise BrokenPipeError

    def _tell(self, message: str) -> None:
        sys.stdout.flush()
        print(f"compsuite: {escape_controls(as_text(message))}", file=sys.stderr)


@contextlib.contextmanager
def answering() -> Iterator[Output]:
    """A reader that has had enough, such as `head`, is no failure. Damage that was met on the way is."""
    output = Output()
    try:
        yield output
        sys.stdout.flush()
    except OSError as error:
        # Otherwise the interpreter would try to flush the rest when it exits, and complain.
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise
    output.notices.fail_if_damaged()
