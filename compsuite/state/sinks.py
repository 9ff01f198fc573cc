"""What each sink is still owed. The Errors themselves stay in the ledger; this is their count and place."""

from dataclasses import dataclass, field
from typing import NamedTuple

from compsuite.records.record import Commit, Record

SINK_PREFIX = "sink:"


class QueuePosition(NamedTuple):
    """In the commit numbered `commit`, which starts at `offset` of `day`, after its first `skip` Errors."""

    day: str = ""
    offset: int = 0
    commit: int = 0
    skip: int = 0

    @classmethod
    def start_of(cls, commit: Commit) -> "QueuePosition":
        return cls(commit.end.day, commit.end.offset - commit.size, commit.end.commit)


@dataclass
class SinkQueue:
    backlog: int = 0
    """The undelivered Errors."""
    failing: bool = False
    """Whether the last attempt failed."""
    reported: bool = False
    """Whether `sink-failing` was raised since the backlog was last empty."""
    next: QueuePosition = field(default_factory=QueuePosition)
    """Where the backlog begins."""
    retry_size: int = 0
    """How many Errors the message held that is to be tried again."""

    def apply_write(self, record: Record) -> None:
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
    queues: dict[str, SinkQueue] = field(default_factory=dict)

    def apply(self, commit: Commit) -> None:
        """A commit's Errors are owed to the sinks that are configured at its end."""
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
        return [queue.next.day for queue in self.queues.values() if queue.backlog]
