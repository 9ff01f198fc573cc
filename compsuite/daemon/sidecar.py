"""Work that goes on beside the watching. It is stepped by the loop, and alone the loop's thread records."""

from collections.abc import Callable
from typing import Any

from compsuite.daemon.control.callers import Caller
from compsuite.daemon.writer import Writer

Reply = dict[str, Any]
Handler = Callable[[Caller, dict[str, Any]], Reply | Callable[[], Reply | None]]
"""It adds its records and returns the reply, which is sent once they are committed. Or it returns a function
that is asked at each step until it has the reply. A CompSuiteError from either goes to the caller."""


class Sidecar:
    """No method may block. The config in force is always `writer.config`."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer

    @property
    def is_busy(self) -> bool:
        """A `scan` does not end while this is true."""
        return False

    def handlers(self) -> dict[str, Handler]:
        """The requests that it answers, by name."""
        return {}

    def step(self, ready: bool) -> None:
        """Called only while commits can be made. `ready` is whether the first scan is committed."""

    def stalled(self) -> None:
        """Called in place of `step` while no commit can be made."""

    def reloaded(self) -> None: ...

    def stop(self) -> None:
        """Add the last records of a clean stop."""

    def close(self) -> None:
        """Release everything, after a stop or a failure."""
