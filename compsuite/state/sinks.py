"""The queue of undelivered Errors for each sink.

The Errors themselves stay in the ledger. A queue is only their number and the position of the first.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from compsuite.records.fields import Record
from compsuite.records.record import Commit

SINK_PREFIX = "sink:"
"""The `target` of a WRITE record about a sink is this prefix and the sink's name."""


class QueuePosition(NamedTuple):
    """The position of an Error in the ledger.

    It is in the commit numbered `commit`, which starts at byte `offset` of the ledger file for `day`. It
    comes after the first `skip` Errors of that commit.
    """

    day: str = ""
    offset: int = 0
    commit: int = 0
    skip: int = 0

    @classmethod
    def start_of(cls, commit: Commit) -> "QueuePosition":
        return cls(commit.end.day, commit.end.offset - commit.size, commit.end.commit)


@dataclass
class SinkQueue:
    """What one sink has yet to receive, and whether it is failing."""

    backlog: int = 0
    """The number of undelivered Errors."""
    failing: bool = False
    """Whether the last attempt failed."""
    reported: bool = False
    """Whether `sink-failing` was raised since the backlog was last empty."""
    next: QueuePosition = field(default_factory=QueuePosition)
    """The position of the oldest undelivered Error."""
    retry_size: int = 0
    """How many Errors the last failed message held. A retry sends the same ones, and so has the same id."""

    def apply_write(self, record: Record) -> None:
        """Apply the WRITE record of a delivery, of a failure, or of Errors that were given up as lost."""
        if record["detail"] == "lost":
            self.backlog, self.retry_size = max(0, self.backlog - record["lost"]), 0
            self.failing = self.reported = False
        elif "error" in record:
            if not record.get("interrupted"):
                self.failing = self.reported = True
            if record["detail"] == "message":
                self.retry_size = len(record["ids"])
        elif "next" in record:
            self.backlog = max(0, self.backlog - len(record["ids"]))
            self.next, self.retry_size, self.failing = QueuePosition(**record["next"]), 0, False
            self.reported &= self.backlog > 0


@dataclass
class SinkQueues:
    """The queues of all configured sinks, by name."""

    queues: dict[str, SinkQueue] = field(default_factory=dict)

    def apply(self, commit: Commit) -> None:
        """Apply a commit's deliveries, and queue its Errors for each sink that is configured at its end."""
        errors = 0
        for record in commit.notable.values():
            verb = record["verb"]
            if verb == "ESCALATE":
                errors += 1
            elif verb == "RUN" and "config" in record:
                names = [sink["name"] for sink in record["config"].get("sinks", ())]
                self.queues = {name: self.queues.get(name) or SinkQueue() for name in names}
            elif verb == "WRITE" and record["target"].startswith(SINK_PREFIX):
                # An attempt may end after its sink was removed.
                self.queues.get(record["target"].removeprefix(SINK_PREFIX), SinkQueue()).apply_write(record)
        for queue in self.queues.values():
            if errors and not queue.backlog:
                queue.next = QueuePosition.start_of(commit)
            queue.backlog += errors

    def needed_days(self) -> list[str]:
        """Return the day of each sink's oldest undelivered Error. Retention must keep these days."""
        return [queue.next.day for queue in self.queues.values() if queue.backlog]
