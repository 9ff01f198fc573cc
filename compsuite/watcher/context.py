"""Where the watcher's findings go."""

from typing import Protocol

from compsuite.records.events import Equivalent, Event
from compsuite.records.record import Record


class Output(Protocol):
    """Each call has changed the state by the time it returns."""

    def file_event(
        self, event: Event, path: str, facts: tuple[str, ...], age: int, equivalent: Equivalent | None = None
    ) -> None:
        """`age` is in seconds."""

    def is_error(self, event: Event, path: str, facts: tuple[str, ...]) -> bool:
        """Whether an Error rule matches the event. Nothing is recorded or counted."""

    def system_event(self, rule: str, path: str, reason: str, source: str) -> None: ...

    def record(self, record: Record) -> None: ...
