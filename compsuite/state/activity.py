"""Recent activity: the last run, the current reflection period, and the days that have no summary yet."""

from dataclasses import dataclass, field
from typing import Any

from compsuite.paths.roots import Roots
from compsuite.paths.tree import nearest
from compsuite.records.fields import Event, Record
from compsuite.records.lines import event_line
from compsuite.records.record import WATCHING_COMMANDS, Commit
from compsuite.records.times import day_of
from compsuite.state.tallies import DayCounts, ReflectionPeriod, chain_digest, is_action

MAX_EARLIER_PERIODS = 20


@dataclass
class Activity:
    """The facts and counts from which reflections, daily summaries and `status` are made."""

    last_ts: str = ""
    """The time of the last commit."""
    command: str = ""
    """The command of the last run, such as `run`, `scan` or `approve`."""
    watching_command: str = ""
    """The command of the last run that examined the roots: `run` or `scan`."""
    watched_ts: str = ""
    """The time of that run's last commit."""
    watching_run_stopped: bool = True
    """Whether that run has stopped cleanly."""
    stopped: bool = True
    """Whether the last run of any command has stopped cleanly."""
    reflections: int = 0
    """The number of the last reflection."""
    period: ReflectionPeriod = field(default_factory=ReflectionPeriod)
    earlier_periods: list[dict[str, Any]] = field(default_factory=list)
    """The latest past reflection periods, each with its `started`, `ended`, `severities` and `rules`."""
    days: dict[str, DayCounts] = field(default_factory=dict)
    """The counts for each day that has no summary yet."""
    lost_since: dict[str, str] = field(default_factory=dict)
    """For each lost root or mount, the time of its `root-lost` event."""
    day_ahead: str = ""
    """The ledger day that `clock-stepped` has already reported as lying in the future."""
    last_error_ts: str = ""
    """The time of the last commit that held an Error."""

    def apply(self, commit: Commit, escalations_length: int) -> None:
        """Count a commit. `escalations_length` is the length of `escalations.log` before this commit's
        lines."""
        self.period.started = self.period.started or commit.ts
        day = self.days.setdefault(commit.end.day, DayCounts())
        start = 0
        for at, record in commit.notable.items():
            self._count_routine(commit.records[start:at], day)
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
        self._count_routine(commit.records[start:], day)
        self.last_ts = commit.ts
        if self.command in WATCHING_COMMANDS:
            self.watching_command, self.watched_ts, self.watching_run_stopped = (
                self.command,
                commit.ts,
                self.stopped,
            )

    def _count_routine(self, records: list[Record], day: DayCounts) -> None:
        """Count consecutive routine records (see `Commit.notable`) in bulk. Each of them is an action."""
        self.period.actions += len(records)
        if events := [record["event"] for record in records if record["verb"] == "CLASSIFY"]:
            self.period.count_normal(events)
            day.severities["Normal"] = day.severities.get("Normal", 0) + len(events)

    def _count_event(self, record: Record, commit: Commit, day: DayCounts) -> None:
        event = record["event"]
        self.period.count(event)
        day.count(event)
        # Go by the severity and not by the ESCALATE records, so that the self-check also tests the gate.
        if event["severity"] == "Error":
            line = event_line(record, commit.ts).encode()
            self.period.errors_digest = chain_digest(self.period.errors_digest, line)
            self.last_error_ts = commit.ts
        if event["event"] == "system":
            self._apply_system(event, commit)

    def _apply_system(self, event: Event, commit: Commit) -> None:
        """Note the gap in coverage, or the step of the clock, that a system event reports."""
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
        """Apply a RUN record. A start ends the gap since the last run, and a root's removal ends its loss."""
        if record["detail"] == "start":
            if self.watched_ts and record["command"] in WATCHING_COMMANDS:
                cause = "not running" if self.watching_run_stopped else "not running, after a crash"
                self._add_gap(self.watched_ts, ts, cause)
            self.command = record["command"]
        if "config" in record:
            roots = Roots.of(record["config"]).top_folders
            for path in [path for path in self.lost_since if nearest(path, roots) is None]:
                self._add_gap(self.lost_since.pop(path), ts, f"{path} was lost")
        self.stopped = record["detail"] == "stop"

    def _apply_reflect(self, record: Record, ts: str, escalations_length: int) -> None:
        """Close the day or the period that a REFLECT record covers.

        A reflection comes first in its commit, so the records after it count towards the next period.
        """
        if record["detail"] == "summary":
            self.days.pop(record["day"], None)
        elif record["detail"] == "reflection":
            period = self.period
            summary = {
                "started": period.started,
                "ended": ts,
                "severities": period.severities,
                "rules": period.rules,
            }
            self.earlier_periods = [*self.earlier_periods, summary][-MAX_EARLIER_PERIODS:]
            self.reflections = record["number"]
            self.period = ReflectionPeriod(started=ts, escalations_offset=escalations_length)

    def _add_gap(self, start: str, end: str, cause: str) -> None:
        """Add a gap in coverage to each day without a summary, from the day on which the gap began."""
        for day, counts in self.days.items():
            if start < end and day_of(start) <= day:
                counts.add_gap(start, end, cause)
