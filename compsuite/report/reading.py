"""One pass over the ledger, which gathers all that the page shows beside the verdict.

Only commits whose chain and signature hold are read, so a forged line signs nothing off. The pass goes on
after the period, since a decision comes later than its Errors.
"""

from collections import Counter
from collections.abc import Sequence

from compsuite.provenance.folder import LogFolder
from compsuite.provenance.reader import CommitReader
from compsuite.query.days import last_pruned_day
from compsuite.records.record import MALFORMED, Commit, Position
from compsuite.records.shapes import Rejected
from compsuite.report.busiest import Busiest
from compsuite.report.cases import Case, Cases
from compsuite.report.coverage import Coverage, period_of
from compsuite.report.fields import dig, is_timestamp, strings
from compsuite.report.origin import base_state, inferred_state
from compsuite.report.timeline import Timeline
from compsuite.report.windows import PeriodWindows
from compsuite.verify import Report


class Reading:
    def __init__(
        self, verdict: Report, trusted: Sequence[str] | None, since: str | None, until: str | None
    ) -> None:
        folder = LogFolder(verdict.folder)
        first_day = min(folder.ledger_days(), default="")
        base = base_state(folder, first_day)
        state = base or inferred_state(folder)
        self.verdict = verdict
        self.pruned = last_pruned_day(folder)
        self.timeline = Timeline(*period_of(verdict, since, until))
        self.cases = Cases(state.findings)
        self.windows = PeriodWindows(state.windows, self.timeline.start)
        self.busiest = Busiest()
        self.severities: Counter[str] = Counter()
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
        self._clock = ""
        self._coverage = Coverage(verdict, self.timeline.start, self.timeline.end, state, bool(self.pruned))
        self._read(CommitReader(folder, trusted, Position(first_day), look_back_bytes=1))
        self.gaps = self._coverage.gaps()

    @property
    def newest_roots(self) -> list[str]:
        return self.cases.board.roots

    def id_of(self, case: Case) -> str | None:
        """None if the finding may have been opened before the first day at hand."""
        return case.named or (
            case.finding.id if self._knows_earlier_days or case.finding.last_write else None
        )

    def _read(self, commits: CommitReader) -> None:
        for commit in commits:
            if is_timestamp(commit.ts):
                self._take(commit)
        # Where the verifier found nothing, a break is only a live writer's unfinished line.
        if not self.verdict.ok or self.verdict.outside:
            self.is_damaged |= bool(commits.all_breaks() or commits.foreign_key)

    def _is_in_period(self, commit: Commit) -> bool:
        """As for the verifier, the clock never goes back. What a live writer has added since is left out."""
        verdict = self.verdict
        if verdict.ok and verdict.last_commit:
            return 0 <= verdict.last_commit - commit.end.commit < verdict.commits
        return (verdict.since or "") <= self._clock <= (verdict.until or self._clock)

    def _take(self, commit: Commit) -> None:
        self.last_ts, self._clock = commit.ts, max(self._clock, commit.ts)
        self._knows_earlier_days |= commit.end.commit == 1
        self._coverage.take_commit(commit)
        if in_period := self._is_in_period(commit):
            self.windows.begin()
        severities: Counter[str] = Counter()
        for at in range(len(commit.records)):
            try:
                self._take_record(commit, at, in_period, severities)
            except MALFORMED:
                self.rejected += in_period
        self.windows.expire(commit.ts)
        if in_period:
            self.timeline.count(commit.ts, severities)
            self.severities += severities
            self.roots.update(self.cases.board.roots)
            self.hosts.update(filter(None, [self._host]))

    def _take_record(self, commit: Commit, at: int, in_period: bool, severities: Counter[str]) -> None:
        record = commit.records[at]
        verb = record["verb"]
        if isinstance(record, Rejected):
            raise ValueError(record.cause)
        if verb == "CLASSIFY" and record["event"]["event"] == "system":
            self._coverage.take_system_event(record["event"], commit.ts)
        if verb == "CLASSIFY" and in_period:
            event = record["event"]
            severities[event["severity"]] += 1
            if event["event"] not in ("baseline", "system"):
                self.busiest.count(event["path"])
            if "window" in event:
                self.windows.count(event)
            if event["severity"] == "Warning":
                self.warnings[event["rule"]] += 1
            elif event["severity"] == "Error":
                self.cases.count(commit, at, self._sinks)
        elif verb == "REVIEW" and "window" in record:
            self.windows.follow(record, in_period)
        elif verb not in ("READ", "ESCALATE"):
            if verb == "RUN" and "config" in record:
                self._coverage.take_config()
                self._host = record.get("host", self._host)
                self._sinks = strings([dig(sink, "name") for sink in record["config"].get("sinks", ())])
            self.cases.follow(record, commit)
