"""What a sink is given, and what it answers."""

import hashlib
import itertools
import threading
from abc import ABC, abstractmethod
from typing import NamedTuple

from compsuite.records.events import Event
from compsuite.records.text import dumps

MAX_EVENTS = 100
# With its envelope, under the 100 kB at which common web frameworks refuse a body. A message that is refused
# for its size would be refused at every attempt, and keep all later Errors waiting.
MAX_EVENT_BYTES = 99_000
THREAD_NAME = "compsuite-sink"


class Message(NamedTuple):
    """All of it follows from its events, so it is the same at every attempt and after a restart."""

    host: str
    events: list[Event]
    """Audit lines, oldest first."""

    @property
    def ids(self) -> list[str]:
        return [event["id"] for event in self.events]

    @property
    def id(self) -> str:
        return "msg_" + hashlib.sha256(" ".join(self.ids).encode()).hexdigest()[:32]

    def json(self) -> bytes:
        data = {"host": self.host, "events": self.events}
        return dumps({"type": "compsuite.escalation", "timestamp": self.events[0]["ts"], "data": data})


def fitting(events: list[Event]) -> list[Event]:
    """As many of the first events as one message has room for, and at least one."""
    sizes = itertools.accumulate(len(dumps(event)) + 1 for event in events)
    return events[: max(1, sum(size <= MAX_EVENT_BYTES for size in sizes))]


class Answer(NamedTuple):
    delivered: bool
    """Whether the message leaves the backlog. For syslog, which has no receipt, that it was sent."""
    text: str
    """In our own words, never the other side's, which could repeat a secret."""
    retry_after: float = 0


class Transport(ABC):
    warning: str | None = None
    """What the operator should know about the sink, although it may be used."""

    def encode(self, message: Message) -> bytes:
        """The bytes to send, whose hash goes into the ledger."""
        return message.json()

    @abstractmethod
    def send(self, message_id: str, data: bytes, cancel: threading.Event) -> Answer:
        """Runs in a thread of its own. `cancel` is set to end it early, and also once it has returned."""
