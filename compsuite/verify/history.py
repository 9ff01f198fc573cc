"""The checks that each commit goes through, and which of their findings lie within the period."""

from typing import TYPE_CHECKING

from compsuite.verify import names
from compsuite.verify.anchors import Anchors
from compsuite.verify.appends import Appends
from compsuite.verify.base import Base
from compsuite.verify.cadence import Cadence
from compsuite.verify.commits import Commit
from compsuite.verify.coverage import Coverage
from compsuite.verify.events import errors_of
from compsuite.verify.folder import Folder
from compsuite.verify.period import Period
from compsuite.verify.records import NO_HASH, Record, seconds
from compsuite.verify.report import Criterion, Report
from compsuite.verify.roots import check_targets
from compsuite.verify.sequence import Sequence
from compsuite.verify.wholes import Whole, Wholes

if TYPE_CHECKING:
    from compsuite.verify.tree import Tree


class History:
    """A period is checked by reading everything and setting aside what is found outside it.

    Reading only its days would be quicker, but could not show that none is missing at either end, and
    would lack the config, the prunes and the later WRITE records that the period's files are judged by.
    """

    def __init__(
        self,
        folder: Folder,
        report: Report,
        period: Period,
        anchors: Anchors,
        tree: "Tree | None",
        base: Base,
    ) -> None:
        self._report, self._period, self._anchors, self._tree = report, period, anchors, tree
        self._reads_files = Criterion.BYTES not in report.skipped
        self.sequence, self._cadence, self.coverage = Sequence(report), Cadence(report), Coverage(report)
        self.appends, self.wholes = Appends(folder, report), Wholes(folder, report, base.day)
        self.config = base.config
        self.unconfigured = False
        self.origin: Commit | None = None
        self.origin_counts = True
        """False if the first commit lies before the period."""
        self.head: Commit | None = None
        self.head_number = 0
        self._clock = ""
        """The latest time under a trusted signature. Unsigned times decide nothing about the period."""
        self._begun = not period.since
        self._is_cut = bool(base.day or period.export)
        """Whether the ledger has a reason to begin in the middle of the history."""
        if self._reads_files:
            self._begin_files(base)

    def take(self, commit: Commit) -> None:
        self.settle(commit.day)
        first, clock = self.head is None, self._clock
        if commit.signed and commit.seal:
            self._clock = max(clock, commit.seal["ts"])
        if not self._begun and self.head and self.head.day < commit.day and not self._is_before(commit):
            self._forget()
        if first:
            self.origin = commit
        follows = self.head and self.head.signed and commit.first_prev == self.head.last_hash
        adrift = commit.loose and commit.first_prev != NO_HASH and not follows
        if adrift:
            self.sequence.loosen()
        if adrift or commit.faults:
            self._cadence.loosen()
        if adrift and commit.day == self._period.first_whole_day:
            self._begin_adrift()
        self._report_faults(commit)
        before = self._is_before(commit)
        in_period = not before and not self._report.muted
        self._check(commit, in_period=in_period)
        if before:
            self._forget()
        elif commit.signed:
            self._begun = True
        self.head = commit

    def settle(self, day: str) -> None:
        if self._reads_files:
            self.appends.settle(day)
            self.wholes.settle()

    def _begin_adrift(self) -> None:
        """The period's first line does not follow on from a sealed one."""
        if self._reads_files:
            self.appends.loosen()
        # With no commit before it, it is the ledger's origin that fails.
        self._report.outside += bool(self.head)
        if self.head or not self._is_cut:
            self._report.unproven.append(
                "The line before the period is missing or damaged, so only an anchor can show that no"
                " commit was removed from the period's start."
            )

    def _is_before(self, commit: Commit) -> bool:
        since = self._period.since
        if self._begun or not since or self._clock >= since:
            return False
        return commit.signed or commit.day < since[:10]

    def _forget(self) -> None:
        if self._report.counts[Criterion.CHAIN] and self._reads_files:
            self.appends.loosen()
        self._report.forget()
        self.origin_counts = False

    def _report_faults(self, commit: Commit) -> None:
        until, report = self._period.until, self._report
        leaves = bool(until and not report.muted and (self._clock > until or commit.day > until[:10]))
        for fault in commit.faults:
            # The first line after the period still counts: its link shows that the period's end is whole.
            if leaves:
                report.muted = fault.line != commit.first_line or fault.criterion is not Criterion.CHAIN
            report.add(fault)
        report.muted |= leaves
        if leaves and (commit.faults or not commit.signed):
            report.unproven.append(
                "The first commit after the period is damaged, so only an anchor can show that none was"
                " removed from the period's end."
            )

    def _check(self, commit: Commit, *, in_period: bool) -> None:
        report = self._report
        trusted = in_period or (commit.signed and not commit.faults)
        for _, _, record in commit.by_verb["RUN"]:
            if trusted and "config" in record:
                self.config = record["config"]
        self.sequence.check(commit)
        check_targets(commit, self.config, report)
        errors = errors_of(commit, report)
        if self._reads_files:
            self.appends.check(commit, errors)
        if trusted:
            self.wholes.take(commit, in_period=in_period)
            if not self._reads_files:
                self.wholes.latest.clear()
                self.wholes.newest.clear()
            if self._tree:
                self._tree.take(commit)
        if commit.seal:
            self._check_sealed(commit, commit.seal, in_period=in_period)

    def _check_sealed(self, commit: Commit, seal: Record, *, in_period: bool) -> None:
        report, ts = self._report, seal["ts"]
        at = seconds(ts) or 0.0
        self._cadence.check(commit, seal["commit"], at, self.config)
        self.coverage.check(commit, ts, at, self.config, in_period=in_period)
        self._anchors.check(commit, seal)
        self.head_number = seal["commit"]
        if in_period:
            report.commits += 1
            report.records += commit.last_line - commit.first_line + 1
            report.events += commit.event_count
            report.first_ts, report.last_ts, report.last_commit = report.first_ts or ts, ts, seal["commit"]
            self.unconfigured |= self.config is None

    def _begin_files(self, base: Base) -> None:
        if self._period.export:
            self.appends.begin_slice(names.ESCALATIONS, self._period.export.escalations_offset)
        for name, wanted in base.files.items():
            if name == names.ESCALATIONS:
                self.appends.begin_pruned(name, wanted, f"{base.name}:1")
            else:
                self.wholes.latest[name] = Whole(wanted, f"{base.name}:1", not self._period.since)
