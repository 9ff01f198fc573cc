"""The whole state, and the two steps by which a record changes it."""

from typing import Any

from compsuite.paths.patterns import Patterns
from compsuite.records import layout
from compsuite.records.record import Commit, Position, Record
from compsuite.state.activity import Activity
from compsuite.state.coverage import Coverage
from compsuite.state.findings import Board
from compsuite.state.index import Index
from compsuite.state.logs import Logs
from compsuite.state.outbox import Outbox
from compsuite.state.pace import Pace
from compsuite.state.windows import Windows

# Checking a signature takes about as long as replaying this many bytes.
SEAL_WEIGHT_BYTES = 16 << 10


class State:
    """`stage` takes a record as it joins a batch, since the next decision must see it; `advance` takes the
    batch once it is committed. A batch is never dropped: it is committed, or the process ends."""

    def __init__(self) -> None:
        self.position = Position()
        self.config: dict[str, Any] | None = None
        self.index = Index()
        self.coverage = Coverage()
        self.logs = Logs()
        self.activity = Activity()
        self.outbox = Outbox()
        self.pace = Pace()
        self.windows = Windows()
        self.findings = Board()
        self.replay_bytes = 0
        """What a start would have to replay beyond the checkpoint."""
        self.unsaved = False
        """Whether the index has changed since the checkpoint."""

    def replay(self, commit: Commit) -> None:
        for record in commit.records:
            self.stage(record)
        self.advance(commit)

    def stage(self, record: Record) -> None:
        verb = record["verb"]
        if verb == "CLASSIFY":
            event = record["event"]
            if event["event"] == "system":
                self.coverage.apply_system(event)
                self.logs.apply_system(event)
            else:
                self.index.apply_event(event)
                self.unsaved = True
                if "counted" in record:
                    self.pace.apply_counted(record["counted"])
        elif "state" in record:
            self.index.apply_restat(record)
            self.unsaved = True
        elif verb == "SCAN":
            self.coverage.apply_scan(record)
        elif verb == "REVIEW" and "window" in record:
            self.windows.apply(record)
        elif verb == "RUN" and "config" in record:
            self._apply_config(record["config"])
        elif verb == "RETAIN" and record["detail"] == "prune":
            self.logs.forget_days(record["day"])
        elif verb == "WRITE" and record["target"] == layout.CHECKPOINT and "error" not in record:
            self.replay_bytes, self.unsaved = 0, False

    def advance(self, commit: Commit) -> None:
        self.activity.apply(commit, self.logs.lengths.get(layout.ESCALATIONS, 0))
        for record in commit.notable.values():
            if record["verb"] == "WRITE":
                self.logs.apply_write(record)
        self.outbox.apply(commit)
        self.pace.follow_feeds(commit)
        self.windows.expire(commit.ts)
        self.logs.apply_end(commit.end)
        self.findings.apply(commit, self.position)
        self.position = commit.end
        self.replay_bytes += commit.size + SEAL_WEIGHT_BYTES

    @property
    def awaits_audit(self) -> bool:
        """Whether this is a daemon that has yet to audit what its last daily summary covers."""
        return self.findings.audit_is_due and self.activity.command == "run"

    def first_needed_day(self) -> str:
        """Retention leaves this day and all later ones alone."""
        return min([self.position.day, *self.activity.days, *self.outbox.needed_days()])

    def _apply_config(self, config: dict[str, Any]) -> None:
        if self.config is not None and self.config["watch"] != config["watch"]:
            self.coverage.apply_config(self.config["watch"], config["watch"], self.index)
            self.unsaved = True
        self.config = config
        # Version 0.1.0 misread classes, escapes in brackets and `***`, and recorded paths that they ignore.
        ignore, roots = config["watch"]["ignore"], config["watch"]["roots"]
        if any(sign in line for line in ignore for sign in ("[:", "\\", "***")):
            for root in roots:
                self.index.forget_below(root, Patterns(ignore, roots))
