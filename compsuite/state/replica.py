"""How much of the ledger the replica is known to hold, and what still waits for it."""

from dataclasses import dataclass, field
from typing import Any

from compsuite.records.fields import Record
from compsuite.records.record import Commit
from compsuite.records.replica import Destination, Shipped

FAILING = "replica-failing"
DIVERGED = "replica-diverged"
# A commit with nothing but these calls for no upload, and goes with the next one. The record of an upload
# would otherwise cause another upload for ever, by itself or through the reflection that it makes due. A
# stop's last commits are shipped after the run has ended, when nothing can record that.
_BOOKKEEPING = {
    ("REPLICATE", "object"),
    ("REFLECT", "reflection"),
    ("READ", "self-check"),
    ("WRITE", "reflection"),
    ("WRITE", "checkpoint"),
    ("RUN", "stop"),
}


def calls_for_upload(commit: Commit) -> bool:
    return any((record["verb"], record["detail"]) not in _BOOKKEEPING for record in commit.records)


@dataclass
class ReplicaProgress:
    """The reducer of the REPLICATE records."""

    configured: Destination = field(default_factory=Destination)
    """The destination in the last committed config. Its `url` is empty while the replica is off."""
    destination: Destination = field(default_factory=Destination)
    """The destination that `shipped` is about."""
    shipped: Shipped = field(default_factory=Shipped)
    last_due: int = 0
    """The number of the last commit that calls for an upload."""
    waiting_since: str = ""
    """From when on commits have waited for the replica. Empty if none does."""
    failure: str = ""
    """The reason of the `replica-failing` event, until an upload has worked."""

    @property
    def confirmed(self) -> Shipped:
        """How far the configured destination is known to hold the ledger."""
        return self.shipped if self.destination == self.configured else Shipped()

    @property
    def backlog(self) -> int:
        """How many commits wait."""
        return max(0, self.last_due - self.confirmed.commit) if self.waiting_since else 0

    def holds_day(self, day: str) -> bool:
        """Whether the replica needs nothing more of this day and the earlier ones, so they may be pruned."""
        return not self.configured.url or day < self.confirmed.day

    def apply(self, commit: Commit) -> None:
        for record in commit.notable.values():
            if record["verb"] == "REPLICATE":
                self._apply_upload(record, commit.ts)
            elif record["verb"] == "RUN" and "config" in record:
                self._apply_config(record["config"].get("replica", {}))
            elif record["verb"] == "CLASSIFY" and record["detail"] == FAILING and self.configured.url:
                self.failure = record["event"]["reason"]
        if self.configured.url and calls_for_upload(commit):
            self.last_due, self.waiting_since = commit.end.commit, self.waiting_since or commit.ts

    def _apply_config(self, settings: dict[str, Any]) -> None:
        configured = Destination(*(settings.get(key, "") for key in Destination._fields))
        if configured != self.configured:
            self.configured, self.waiting_since, self.failure = configured, "", ""

    def _apply_upload(self, record: Record, ts: str) -> None:
        self.destination = Destination(**record["destination"])
        self.shipped = Shipped(**record["shipped"])
        if self.destination == self.configured:
            self.failure = ""
            is_behind = self.shipped.commit < self.last_due
            self.waiting_since = (max(self.waiting_since, self.shipped.ts) or ts) if is_behind else ""
