"""The interface of a transport: the `Message` that it is given, and the `Answer` that it returns."""

import hashlib
import itertools
import threading
from abc import ABC, abstractmethod
from typing import NamedTuple

from compsuite.records.fields import Event
from compsuite.records.text import dumps

MAX_EVENTS = 100
# This limit on a message's events keeps the whole under the 100 kB at which common web frameworks refuse a
# body. A message that is refused for its size would be refused at every attempt, and block all later Errors.
MAX_EVENT_BYTES = 99_000
THREAD_NAME = "compsuite-sink"


class Message(NamedTuple):
    """A batch of Errors for a sink.

    Its id and its timestamp are derived from its events, so they are the same at every attempt, also after a
    restart.
    """

    host: str
    events: list[Event]
    """The Errors as the audit log has them, oldest first."""

    @property
    def ids(self) -> list[str]:
        return [event["id"] for event in self.events]

    @property
    def id(self) -> str:
        return "msg_" + hashlib.sha256(" ".join(self.ids).encode()).hexdigest()[:32]

    def json(self) -> bytes:
        data = {"host": self.host, "events": self.events}
        return dumps({"type": "compsuite.escalation", "timestamp": self.events[0]["ts"], "data": data})


def events_that_fit(events: list[Event]) -> list[Event]:
    """Return as many of the first events as one message has room for, and at least one."""
    sizes = itertools.accumulate(len(dumps(event)) + 1 for event in events)
    return events[: max(1, sum(size <= MAX_EVENT_BYTES for size in sizes))]


class Answer(NamedTuple):
    """The result of one attempt to send a message."""

    delivered: bool
    """Whether the sink accepted the message. For syslog, which has no receipts, whether it was sent."""
    text: str
    """The result in our own words. It never quotes the receiver, whose words could repeat a secret."""
    retry_after: float = 0
    """How many seconds the receiver asked us to wait before the next attempt."""


class Transport(ABC):
    """The way in which one type of sink is reached. The sender takes care of queueing, retries and
    records."""

    warning: str | None = None
    """A problem that the operator should know about, but that does not prevent the sink's use."""
    user: tuple[int, int] | None = None
    """The uid and the gid with which to start a program, if not this process's own."""

    def encode(self, message: Message) -> bytes:
        """Return the bytes to send. Their hash is recorded in the ledger."""
        return message.json()

    @abstractmethod
    def send(self, message_id: str, data: bytes, cancel: threading.Event) -> Answer:
        """Send the bytes once. This runs in a thread of its own, and may block.

        `cancel` is set to make it stop early. It is also set after it has returned, to end any helper thread.
        """
