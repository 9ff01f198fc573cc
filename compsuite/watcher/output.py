"""Where the watcher's findings go."""

from typing import Protocol

from compsuite.records.events import Event
from compsuite.records.record import Record


class Output(Protocol):
    """Each call has changed the state by the time it returns."""

    def file_event(self, event: Event, path: str, facts: tuple[str, ...], age: int) -> None:
        """`age` is in seconds."""

    def system_event(self, rule: str, path: str, reason: str, source: str) -> None: ...

    def record(self, record: Record) -> None: ...
