"""What the report shows beside the verifier's verdict, gathered in one pass over the ledger.

Only commits whose chain and signature hold are read, so a forged line cannot approve a finding. The pass goes
on after the period, since a decision comes later than its Errors.
"""

import contextlib
from collections import Counter
from collections.abc import Sequence

from compsuite.provenance import read_file
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.reader import TRUST_FIRST_LINE, CommitReader, read_commits
from compsuite.query.folder import last_pruned_day, skim_day
from compsuite.query.roots import roots_named_by
from compsuite.records import layout
from compsuite.records.events import is_alert_test
from compsuite.records.fields import Record
from compsuite.records.record import MALFORMED, Commit, Position
from compsuite.records.shapes import RejectedRecord
from compsuite.report.errors import ErrorGroup, ErrorGroups
from compsuite.report.gaps import GapCollector, is_timestamp, period_of
from compsuite.report.rehash import RehashTally
from compsuite.report.scope import ScopeHistory
from compsuite.report.tallies import BusiestPaths, PeriodWindows, UnreadPaths
from compsuite.report.timeline import Timeline
from compsuite.state.snapshot import load_without_index
from compsuite.state.state import State
from compsuite.verify import Report


class ReportContents:
    """The figures and lists of one report. Creating it reads the ledger."""

    def __init__(
        self, verdict: Report, trusted: Sequence[str] | None, since: str | None, until: str | None
    ) -> None:
        folder = LogFolder(verdict.folder)
        first_day = min(folder.ledger_days(), default="")
        base_name = _base_before(folder, first_day)
        base = load_without_index(folder, base_name) if base_name else None
        state = base or _inferred_state(folder)
        self.verdict = verdict
        self.pruned = last_pruned_day(folder)
        self.timeline = Timeline(*period_of(verdict, since, until))
        self.groups = ErrorGroups(state.findings)
        self.windows = PeriodWindows(state.windows, self.timeline.start)
        self.busiest = BusiestPaths()
        self.unread = UnreadPaths(state.index.unreadable)
        self.scope = ScopeHistory(state.config)
        self.rehash = RehashTally(state)
        self.unsealed_base_hash = (read_file(folder / base_name).sha256 or b"?").hex() if base else ""
        """The hash of the base file, until an authentic record is found that has it."""
        self.severities: Counter[str] = Counter()
        """The period's events by severity, without the tests of the alert path."""
        self.alert_tests = 0
        self.warnings: Counter[str] = Counter()
        self.hosts: set[str] = set()
        self.roots: set[str] = set()
        self.last_ts = ""
        self.is_damaged = False
        self.rejected = 0
        """How many of the period's records are authentic, but could not be applied."""
        self._knows_earlier_days = base is not None
        self._host = ""
        self._sinks = list(state.sinks.queues)
        self._latest_ts = ""
        self._gap_collector = GapCollector(
            verdict, self.timeline.start, self.timeline.end, state, bool(self.pruned)
        )
        self._read(read_commits(folder, trusted, start=Position(first_day), look_back_bytes=TRUST_FIRST_LINE))
        self.gaps = self._gap_collector.gaps()

    @property
    def newest_roots(self) -> list[str]:
        return self.scope.current.roots if self.scope.current else self.groups.findings.roots

    def id_of(self, group: ErrorGroup) -> str | None:
        """The id of the group's finding. None if it may have been opened before the first day at hand."""
        return group.reviewed_id or (
            group.finding.id if self._knows_earlier_days or group.finding.last_write else None
        )

    def _read(self, commits: CommitReader) -> None:
        for commit in commits:
            if is_timestamp(commit.ts):
                self._add_commit(commit)
        # Where the verifier found nothing, a break is only a live writer's unfinished line.
        if not self.verdict.ok or self.verdict.outside or self.verdict.acknowledged:
            self.is_damaged |= bool(commits.all_breaks() or commits.foreign_key)

    def _is_in_period(self, commit: Commit) -> bool:
        """Whether the commit is one of those that the verifier covered.

        As in the verifier, a commit counts by the latest time seen so far. What a running daemon has added
        since is left out.
        """
        verdict = self.verdict
        if verdict.ok and verdict.last_commit and not verdict.acknowledged:
            return 0 <= verdict.last_commit - commit.end.commit < verdict.commits
        return (verdict.since or "") <= self._latest_ts <= (verdict.until or self._latest_ts)

    def _add_commit(self, commit: Commit) -> None:
        self.last_ts, self._latest_ts = commit.ts, max(self._latest_ts, commit.ts)
        self._knows_earlier_days |= commit.end.commit == 1
        self._gap_collector.add_commit(commit)
        if in_period := self._is_in_period(commit):
            self.windows.begin()
            self.scope.begin()
            self.unread.begin()
        severities: Counter[str] = Counter()
        for at in range(len(commit.records)):
            try:
                self._add_record(commit, at, in_period, severities)
            except MALFORMED:
                self.rejected += in_period
        self.windows.expire(commit.ts)
        if in_period:
            self.timeline.count(commit.ts, severities)
            self.severities += severities
            self.roots.update(self.groups.findings.roots)
            self.hosts.update(filter(None, [self._host]))

    def _add_record(self, commit: Commit, at: int, in_period: bool, severities: Counter[str]) -> None:
        record = commit.records[at]
        verb = record["verb"]
        if isinstance(record, RejectedRecord):
            raise ValueError(record.cause)
        if verb == "CLASSIFY" and record["event"]["event"] == "system":
            self._gap_collector.add_system_event(record["event"], commit.ts)
            self.rehash.add_system_event(record["event"])
            if in_period:
                self.scope.add_system_event(record["event"], commit.ts)
        elif verb == "CLASSIFY":
            self.unread.add_file_event(record["event"], in_period)
        if verb == "CLASSIFY" and in_period and is_alert_test(record["event"]):
            self.alert_tests += 1
            self.groups.add_alert_test(commit, at, self._sinks)
        elif verb == "CLASSIFY" and in_period:
            event = record["event"]
            severities[event["severity"]] += 1
            if event["event"] not in ("baseline", "system"):
                self.busiest.count(event["path"])
            if "window" in event:
                self.windows.count(event)
            if event["severity"] == "Warning":
                self.warnings[event["rule"]] += 1
            elif event["severity"] == "Error":
                self.groups.add_error(commit, at, self._sinks)
        elif verb == "REVIEW" and "window" in record:
            self.windows.apply(record, in_period)
        elif verb == "READ":
            self.rehash.reads += in_period and record["detail"] == "rehash"
        elif verb != "ESCALATE":
            if verb in ("RUN", "REFLECT") and "config" in record:
                self._add_config(record, commit.ts, in_period)
            elif verb == "SCAN":
                self.rehash.add_scan(record, commit.ts, in_period)
            elif verb == "WRITE" and record["sha256"] == self.unsealed_base_hash:
                self.unsealed_base_hash = ""
            self.groups.apply(record, commit)

    def _add_config(self, record: Record, ts: str, in_period: bool) -> None:
        """Take the config from a run's start, a reload or a daily summary."""
        self._gap_collector.note_config()
        self._host = record.get("host", self._host)
        self._sinks = [sink["name"] for sink in record["config"].get("sinks", ())]
        self.scope.add_config(record, ts, in_period)
        self.rehash.add_config(record["config"])
        self.unread.add_config(record["config"])
        if record["detail"] == "start":
            self.rehash.add_run_start()


def _base_before(folder: LogFolder, first_day: str) -> str:
    """The name of the base file that precedes the oldest day, or "" if there is none.

    It gives the config, the open findings and the windows of that time. It is authenticated only afterwards,
    so no decision on a finding is taken from it.
    """
    return max((name for name in folder.base_files() if name < layout.base_name(first_day)), default="")


def _inferred_state(folder: LogFolder) -> State:
    """An empty state whose findings know the roots and the log folder, which they need to group Errors.

    An export may begin in the middle of a run, with no config. Then the scans and reviews name the roots.
    """
    state = State()
    scanned: set[str] = set()
    reviewed: set[str] = set()
    for day in folder.ledger_days():
        for record in skim_day(folder, day, ["RUN", "SCAN", "REVIEW"]):
            verb = record.get("verb")
            if verb == "RUN" and record.get("config"):
                state.findings.roots = sorted(scanned) or roots_named_by(record)
                with contextlib.suppress(LookupError, TypeError):
                    if isinstance(logs := record["config"]["logs"]["dir"], str):
                        state.findings.log_folder = logs
                return state
            scanned.update(roots_named_by(record))
            if verb == "SCAN" and record.get("detail") == "pass" and isinstance(record.get("target"), str):
                scanned.add(record["target"])
            elif verb == "REVIEW" and isinstance(record.get("root"), str):
                reviewed.add(record["root"])
    state.findings.roots = sorted(scanned or reviewed)
    state.findings.log_folder = min(reviewed - scanned, default="")
    return state
