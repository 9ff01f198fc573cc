"""The whole state, and the two steps by which a record changes it."""

from collections.abc import Callable
from typing import Any

from compsuite.paths.patterns import Patterns
from compsuite.records import layout
from compsuite.records.record import MALFORMED, Commit, Position, Record
from compsuite.records.shapes import Rejected, original_records
from compsuite.state.activity import Activity
from compsuite.state.coverage import Coverage
from compsuite.state.findings import Board
from compsuite.state.index import Index
from compsuite.state.logs import LogFiles
from compsuite.state.rates import RuleCounters
from compsuite.state.sinks import SinkQueues
from compsuite.state.windows import Windows

# Checking a signature takes about as long as replaying this many bytes.
SEAL_WEIGHT_BYTES = 16 << 10
MAX_REJECTIONS = 1000
REJECTED = "record-rejected"


def rejection_of(record: Record, cause: str) -> str:
    """A record that cannot be applied, in words. It may hold anything."""
    verb, detail, id = (f"{record.get(key)!s:.60}" for key in ("verb", "detail", "action_id"))
    return f"the {verb} {detail} record with the id {id}: {cause:.300}"


class State:
    """`stage` takes a record as it joins a batch, since the next decision must see it; `advance` takes the
    batch once it is committed. A batch is never dropped: it is committed, or the process ends.

    Neither step raises for a record that makes no sense, or that record would stop every later start.
    """

    def __init__(self) -> None:
        self.position = Position()
        self.config: dict[str, Any] | None = None
        self.index = Index()
        self.coverage = Coverage()
        self.logs = LogFiles()
        self.activity = Activity()
        self.sinks = SinkQueues()
        self.rule_counters = RuleCounters()
        self.windows = Windows()
        self.findings = Board()
        self.replay_bytes = 0
        """What a start would have to replay beyond the checkpoint."""
        self.unsaved = False
        """Whether the index has changed since the checkpoint."""
        self.rejections: dict[str, str] = {}
        """What could not be applied and has no `record-rejected` yet, by `COMMIT:INDEX`. No checkpoint holds
        it: the writer reports it before it writes one."""
        self._unstaged: dict[int, Rejected] = {}
        """The records that `stage` failed on and `advance` has yet to see, by their `id()`."""

    def replay(self, commit: Commit) -> None:
        for record in commit.records:
            self.stage(record)
        self.advance(commit)

    def stage(self, record: Record) -> bool:
        """Returns whether the record could be applied."""
        try:
            self._stage(record)
        except MALFORMED as error:
            self._unstaged[id(record)] = Rejected(record, ascii(error))
            return False
        return True

    def _stage(self, record: Record) -> None:
        verb = record["verb"]
        if verb == "CLASSIFY":
            event = record["event"]
            if event["event"] == "system":
                self.coverage.apply_system(event)
                self.logs.apply_system(event)
                if event["rule"] == REJECTED:
                    self.rejections.pop(event.get("state", {}).get("record"), None)
                elif event.get("state", {}).get("forget") == "ignored":
                    for path in self.misread_as_watched():
                        self.index.forget(path)
                    self.unsaved = True
            else:
                self.index.apply_event(event)
                self.unsaved = True
                if "counted" in record:
                    self.rule_counters.apply_counted(record["counted"])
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
        """The commit's records must be `reject_malformed`."""
        self._note_unstaged(commit)
        self._attempt(commit, None, self.activity.apply, commit, self.logs.lengths.get(layout.ESCALATIONS, 0))
        for at, record in commit.notable.items():
            if isinstance(record, Rejected):
                self._reject(commit, at, record.cause)
            elif record["verb"] == "WRITE":
                self.logs.apply_write(record)
            self._attempt(commit, at, self.findings.apply, commit, at, self.position)
        self._attempt(commit, None, self.sinks.apply, commit)
        self._attempt(commit, None, self.rule_counters.follow_feeds, commit)
        self.windows.expire(commit.ts)
        self.logs.apply_end(commit.end)
        self.position = commit.end
        self.replay_bytes += commit.size + SEAL_WEIGHT_BYTES

    @property
    def awaits_audit(self) -> bool:
        """Whether this is a daemon that has yet to audit what its last daily summary covers."""
        return self.findings.audit_is_due and self.activity.command == "run"

    def first_needed_day(self) -> str:
        """Retention leaves this day and all later ones alone."""
        return min([self.position.day, *self.activity.days, *self.sinks.needed_days()])

    def _note_unstaged(self, commit: Commit) -> None:
        for at, record in enumerate(original_records(commit.records) if self._unstaged else ()):
            if failed := self._unstaged.pop(id(record), None):
                self._reject(commit, at, failed.cause)

    def _attempt(self, commit: Commit, at: int | None, apply: Callable[..., None], *arguments: Any) -> None:
        try:
            apply(*arguments)
        except MALFORMED as error:
            self._reject(commit, at, ascii(error))

    def _reject(self, commit: Commit, at: int | None, cause: str) -> None:
        """Note that the record at that index, or with None an unknown one, could not be applied."""
        suspects = commit.records if at is None else [commit.records[at]]
        # A report that fails is not reported in turn, which would never end.
        if any(record["detail"] == REJECTED for record in suspects):
            return
        what = f"a record: {cause:.300}" if at is None else rejection_of(original_records(suspects)[0], cause)
        key = f"{commit.end.commit}:{'' if at is None else at}"
        if len(self.rejections) >= MAX_REJECTIONS:
            key, what = "more", "too many records to list"
        self.rejections.setdefault(key, f"commit {commit.end.commit} of day {commit.end.day} holds {what}")

    def _apply_config(self, config: dict[str, Any]) -> None:
        if self.config is not None and self.config["watch"] != config["watch"]:
            self.coverage.apply_config(self.config["watch"], config["watch"], self.index)
            self.unsaved = True
        self.config = config

    def misread_as_watched(self) -> list[str]:
        """The recorded paths that `ignore` hides.

        Version 0.1.0 misread classes, escapes in brackets and `***`, and so recorded paths that they ignore.
        """
        watch = self.config["watch"] if self.config else {"ignore": []}
        if not any(sign in line for line in watch["ignore"] for sign in ("[:", "\\", "***")):
            return []
        ignore = Patterns(watch["ignore"], watch["roots"])
        return [path for root in watch["roots"] for path in self.index.matching_below(root, ignore)]
