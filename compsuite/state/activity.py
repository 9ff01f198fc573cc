"""What has happened lately: the last run, the reflection window, and the days not yet summarised."""

from dataclasses import dataclass, field
from typing import Any

from compsuite.paths.tree import nearest
from compsuite.records.events import Event
from compsuite.records.lines import event_line
from compsuite.records.record import WATCHING_COMMANDS, Commit, Record
from compsuite.records.times import day_of
from compsuite.state.tallies import DayCounts, ReflectionPeriod, chain_digest, is_action

MAX_EARLIER_WINDOWS = 20


@dataclass
class Activity:
    last_ts: str = ""
    command: str = ""
    """That of the last run."""
    watcher: str = ""
    """That of the last run that watched."""
    watched_ts: str = ""
    """When that run made its last commit."""
    watcher_stopped: bool = True
    stopped: bool = True
    reflections: int = 0
    period: ReflectionPeriod = field(default_factory=ReflectionPeriod)
    earlier: list[dict[str, Any]] = field(default_factory=list)
    """The `started`, `ended`, `severities` and `rules` of the last windows."""
    days: dict[str, DayCounts] = field(default_factory=dict)
    lost_since: dict[str, str] = field(default_factory=dict)
    day_ahead: str = ""
    """The ledger day that has been reported as lying in the future."""
    last_error_ts: str = ""
    """When the last Error was committed, by whichever run."""

    def apply(self, commit: Commit, escalations_length: int) -> None:
        """`escalations_length` is that of `escalations.log` before this commit's lines."""
        self.period.started = self.period.started or commit.ts
        day = self.days.setdefault(commit.end.day, DayCounts())
        start = 0
        for at, record in commit.notable.items():
            self._count_plain(commit.records[start:at], day)
            start, verb = at + 1, record["verb"]
            if verb == "CLASSIFY":
                self._count_event(record, commit, day)
            elif verb == "ESCALATE":
                self.period.escalations += 1
            elif verb == "RUN":
                self._apply_run(record, commit.ts)
            elif verb == "REFLECT":
                self._apply_reflect(record, commit.ts, escalations_length)
            elif "error" in record:
                self.period.failures += 1
            self.period.actions += is_action(record)
        self._count_plain(commit.records[start:], day)
        self.last_ts = commit.ts
        if self.command in WATCHING_COMMANDS:
            self.watcher, self.watched_ts, self.watcher_stopped = self.command, commit.ts, self.stopped

    def _count_plain(self, records: list[Record], day: DayCounts) -> None:
        """A run of records that are not notable, each of which is an action."""
        self.period.actions += len(records)
        if paths := [record["target"] for record in records if record["verb"] == "CLASSIFY"]:
            self.period.count_normal(paths)
            day.severities["Normal"] = day.severities.get("Normal", 0) + len(paths)

    def _count_event(self, record: Record, commit: Commit, day: DayCounts) -> None:
        event = record["event"]
        self.period.count(event)
        day.count(event)
        # From the severity, not from the ESCALATE records: the self-check must not take the gate's word.
        if event["severity"] == "Error":
            line = event_line(record, commit.ts).encode()
            self.period.errors_digest = chain_digest(self.period.errors_digest, line)
            self.last_error_ts = commit.ts
        if event["event"] == "system":
            self._apply_system(event, commit)

    def _apply_system(self, event: Event, commit: Commit) -> None:
        rule, path = event["rule"], event["path"]
        if rule == "root-lost":
            self.lost_since[path] = commit.ts
        elif rule == "root-restored" and path in self.lost_since:
            self._add_gap(self.lost_since.pop(path), commit.ts, f"{path} was lost")
        elif rule == "log-unwritable":
            self._add_gap(event["gap_start"], commit.ts, "the log folder was unwritable")
        elif rule == "coverage-gap" and event["source"] != "startup":
            self._add_gap(event["gap_start"], commit.ts, "the daemon was suspended")
        elif rule == "clock-stepped" and "state" in event:
            self.day_ahead = event["state"]["day_ahead"]

    def _apply_run(self, record: Record, ts: str) -> None:
        if record["detail"] == "start":
            if self.watched_ts and record["command"] in WATCHING_COMMANDS:
                cause = "not running" if self.watcher_stopped else "not running, after a crash"
                self._add_gap(self.watched_ts, ts, cause)
            self.command = record["command"]
        if "config" in record:
            roots = record["config"]["watch"]["roots"]
            for path in [path for path in self.lost_since if nearest(path, roots) is None]:
                self._add_gap(self.lost_since.pop(path), ts, f"{path} was lost")
        self.stopped = record["detail"] == "stop"

    def _apply_reflect(self, record: Record, ts: str, escalations_length: int) -> None:
        """A reflection leads its commit, so the records after it count towards the next window."""
        if record["detail"] == "summary":
            self.days.pop(record["day"], None)
        elif record["detail"] == "reflection":
            past = self.period
            summary = {
                "started": past.started,
                "ended": ts,
                "severities": past.severities,
                "rules": past.rules,
            }
            self.earlier = [*self.earlier, summary][-MAX_EARLIER_WINDOWS:]
            self.reflections = record["number"]
            self.period = ReflectionPeriod(started=ts, escalations_offset=escalations_length)

    def _add_gap(self, start: str, end: str, cause: str) -> None:
        for day, tally in self.days.items():
            if start < end and day_of(start) <= day:
                tally.add_gap(start, end, cause)
