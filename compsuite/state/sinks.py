"""The queue of undelivered Errors for each sink.

The Errors themselves stay in the ledger. A queue is only their number and the position of the first.

A *former sink* is a sink as it was before a change that removed or weakened it. It is owed only
`coverage-reduced` Errors. Those are few, so the state holds them whole.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from compsuite.records.fields import Event, Record
from compsuite.records.lines import audit_fields
from compsuite.records.record import Commit

SINK_PREFIX = "sink:"
"""The `target` of a WRITE record about a sink is this prefix and the sink's name."""
FORMER_MARK = "@"
"""A former sink goes by its name, this mark, and the start of the id of the RUN record that changed it."""
SKIP = "skip-delivery"
"""The `detail` of the REVIEW record that gives up a delivery."""
EXPIRED = "expired"
"""The `detail` of the WRITE record that gives up a former sink."""
MAX_FORMER_SINKS = 64
MAX_REDUCTIONS = 20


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
    waiting_since: str = ""
    """The time since which the sink has had a backlog and has accepted nothing. Empty without a backlog."""
    stuck: bool = False
    """Whether `sink-stuck` was raised in that time."""
    reductions: list[Event] = field(default_factory=list)
    """The oldest MAX_REDUCTIONS `coverage-reduced` Errors of the backlog. A former sink inherits them."""

    def apply_write(self, record: Record) -> None:
        """Apply the WRITE record of a delivery, of a failure, or of Errors that were given up as lost."""
        if record["detail"] == "lost":
            self.backlog, self.retry_size = max(0, self.backlog - record["lost"]), 0
            self.failing = self.reported = False
            self.reductions = self.reductions if self.backlog else []
        elif "error" in record:
            if not record.get("interrupted"):
                self.failing = self.reported = True
            if record["detail"] == "message":
                self.retry_size = len(record["ids"])
        elif "next" in record:
            self.remove(record)
            self.failing, self.waiting_since, self.stuck = False, "", False

    def remove(self, record: Record) -> None:
        """Remove the oldest Errors, which this record has delivered or skipped."""
        self.backlog = max(0, self.backlog - len(record["ids"]))
        self.next, self.retry_size = QueuePosition(**record["next"]), 0
        self.reductions = _without(self.reductions, record["ids"])
        self.reported &= self.backlog > 0
        self.failing &= self.backlog > 0

    def add(self, commit: Commit, errors: int, reductions: list[Event]) -> None:
        """Queue a commit's Errors, of which `reductions` are the `coverage-reduced`."""
        if not self.backlog:
            self.waiting_since, self.stuck = "", False
            if errors:
                self.next = QueuePosition.start_of(commit)
        self.backlog += errors
        if self.backlog:
            self.waiting_since = self.waiting_since or commit.ts
        self.reductions = [*self.reductions, *reductions][:MAX_REDUCTIONS]


@dataclass
class FormerSink:
    """What a former sink has yet to receive. Its settings are in the secrets file."""

    since: str
    """The time of the change."""
    successor: str | None
    """The sink that has the very same destination now, if any. What that one delivers is not sent twice."""
    errors: list[Event]


@dataclass
class SinkQueues:
    """The queues of all configured sinks and all former sinks, by name."""

    queues: dict[str, SinkQueue] = field(default_factory=dict)
    former: dict[str, FormerSink] = field(default_factory=dict)
    """The former sinks that are still owed something."""

    def apply(self, commit: Commit) -> None:
        """Apply a commit's deliveries, and queue its Errors for each sink that is configured at its end."""
        errors, reductions, new_former = 0, [], []
        for record in commit.notable.values():
            verb, detail = record["verb"], record["detail"]
            if verb == "ESCALATE":
                errors += 1
            elif verb == "CLASSIFY" and detail == "coverage-reduced":
                reductions.append(audit_fields(record, commit.ts))
            elif verb == "CLASSIFY" and detail == "sink-stuck":
                self._queue(record["event"].get("sink", "")).stuck = True
            elif verb == "RUN" and "config" in record:
                new_former += self._apply_config(record, commit.ts)
            elif verb == "WRITE" and record["target"].startswith(SINK_PREFIX):
                self._apply_write(record["target"].removeprefix(SINK_PREFIX), record)
            elif verb == "REVIEW" and detail == SKIP:
                self._queue(record["target"].removeprefix(SINK_PREFIX)).remove(record)
        for queue in self.queues.values():
            queue.add(commit, errors, reductions)
        for former in new_former:
            former.errors += reductions
        self.former = {name: former for name, former in self.former.items() if former.errors}

    def _queue(self, name: str) -> SinkQueue:
        """Return a sink's queue, or a throwaway one: an attempt may end after its sink was removed."""
        return self.queues.get(name) or SinkQueue()

    def _apply_config(self, record: Record, ts: str) -> list[FormerSink]:
        """Keep a queue for each sink of a new config, and return the former sinks that it makes."""
        made = {
            name: FormerSink(ts, successor, list(self._queue(name.partition(FORMER_MARK)[0]).reductions))
            for name, successor in record.get("former_sinks", {}).items()
        }
        # A successor that is now changed itself no longer delivers on behalf of an earlier former sink.
        changed = {name.partition(FORMER_MARK)[0] for name in made}
        for former in self.former.values():
            if former.successor in changed:
                former.successor = None
        self.former |= made
        self.queues = {sink["name"]: self._queue(sink["name"]) for sink in record["config"].get("sinks", ())}
        return list(made.values())

    def _apply_write(self, name: str, record: Record) -> None:
        self._queue(name).apply_write(record)
        for former_name, former in self.former.items():
            is_over = "error" not in record or record["detail"] == EXPIRED
            if is_over and name in (former_name, former.successor):
                former.errors = _without(former.errors, record["ids"])

    def needed_days(self) -> list[str]:
        """Return the day of each sink's oldest undelivered Error. Retention must keep these days."""
        return [queue.next.day for queue in self.queues.values() if queue.backlog]


def _without(events: list[Event], ids: list[str]) -> list[Event]:
    return [event for event in events if event["id"] not in ids]
