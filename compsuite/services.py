"""Work that goes on beside the watching. It is stepped by the loop, and alone the loop's thread records."""

from collections.abc import Callable
from typing import Any

from compsuite.control.callers import Caller
from compsuite.journal.writer import Writer

Reply = dict[str, Any]
Pending = Callable[[], Reply | None]
"""It is asked at each step until it has the reply."""
Handler = Callable[[Caller, Any], Reply | Pending]
"""It takes the checked request, of the type that `REQUESTS` has for its name, and adds its records. The reply
is sent once they are committed. A CompSuiteError from it, or from its `Pending`, goes to the caller."""


class Service:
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
