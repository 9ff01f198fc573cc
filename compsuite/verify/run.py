"""One verification from start to end, of a folder that a writer may be changing meanwhile."""

import os
import time
from collections.abc import Sequence
from contextlib import closing

from compsuite.verify import ends, names
from compsuite.verify.anchors import Anchors, read_anchors
from compsuite.verify.base import Base, read_base
from compsuite.verify.folder import Folder
from compsuite.verify.history import History
from compsuite.verify.keys import fingerprint, load_key
from compsuite.verify.ledger import Ledger, Progress
from compsuite.verify.period import Period, read_export
from compsuite.verify.report import BadRequest, CannotCheck, Criterion, Failure, Report
from compsuite.verify.signers import Signers
from compsuite.verify.survey import Survey

ATTEMPTS = 5
CATCH_UPS = 10
SUSPECTS_KEPT = 10_000
STARTING_WRITER_SECONDS = 0.5

AnyPath = str | os.PathLike[str]


def verify(
    folder: AnyPath,
    *,
    keys: Sequence[AnyPath] = (),
    anchors: Sequence[AnyPath] = (),
    since: str | None = None,
    until: str | None = None,
    files: bool = False,
    ledger_only: bool = False,
    accept_export: bool = True,
    skip_through: str = "",
    progress: Progress | None = None,
) -> Report:
    """Checks a log folder. `keys` are PEM files, oldest first; `since` and `until` are full timestamps.

    `skip_through` is a day before `since`. The ledger up to it is not read, so it needs `ledger_only`.

    Raises BadRequest for a key or an anchor file that cannot be used, and CannotCheck if there is no verdict.
    """
    if files and until:
        raise BadRequest("--files compares the watched files as they are now; leave out --until.")
    if skip_through and (files or anchors or not ledger_only or skip_through >= (since or "")[:10]):
        raise BadRequest("skip_through is a day before `since`, and only for a check of the ledger alone.")
    trusted = [load_key(os.fspath(path)) for path in keys]
    anchor_files = [os.fspath(path) for path in anchors]
    # Read before the ledger, so that none is newer than it.
    captured = [anchor for path in anchor_files for anchor in read_anchors(path)]
    skipped = {Criterion.BYTES, Criterion.AUDIT} if ledger_only else set()
    skipped |= set() if anchors else {Criterion.ANCHORS}
    skipped |= set() if files else {Criterion.FILES}
    with Folder(os.path.abspath(folder)) as opened:
        for _ in range(ATTEMPTS):
            landmarks = _landmarks(opened)
            report = Report(opened.path, since, until, skipped=skipped)
            period = Period(since, until, read_export(opened, report) if accept_export else None)
            wanted = Anchors(anchor_files, captured, report)
            _Pass(opened, report, period, Signers(trusted), wanted, progress, skip_through).run()
            if report.ok or _landmarks(opened) == landmarks:
                break
    return report


def _landmarks(folder: Folder) -> set[str]:
    """These change when a writer prunes days or cuts off a torn end: the two things a pass cannot follow."""
    return {
        name.removesuffix(".gz")
        for name in folder.walk("provenance")
        if not names.LEDGER.fullmatch(name.removesuffix(names.STAGED))
    } | set(folder.ledger_days()[:1])


class _Pass:
    def __init__(
        self,
        folder: Folder,
        report: Report,
        period: Period,
        signers: Signers,
        anchors: Anchors,
        progress: Progress | None,
        skip_through: str,
    ) -> None:
        self._folder, self._report, self._period = folder, report, period
        self._signers, self._anchors = signers, anchors
        self._base = Base() if period.export else read_base(folder)
        self._skips = skip_through > self._base.day
        if self._skips:
            self._base = Base(day=skip_through)
            report.unproven.append(f"The ledger up to {skip_through} was not read.")
        self._tree = None
        if Criterion.FILES not in report.skipped:
            from compsuite.verify.tree import Tree

            self._tree = Tree(folder, self._base, report)
        report.export = period.export is not None
        self._ledger = Ledger(
            folder, signers, after=self._base.day, loose_day=period.first_whole_day, progress=progress
        )
        self._history = History(folder, report, period, anchors, self._tree, self._base)

    def run(self) -> None:
        report, history = self._report, self._history
        with closing(history.appends):
            self._read()
            if not self._ledger.days:
                self._check_without_ledger()
            self._check_origin()
            suspects = [] if Criterion.BYTES in report.skipped else self._survey()
            self._check_ends()
            for failure in suspects:
                report.add(failure)
        if Criterion.ANCHORS not in report.skipped:
            prune = history.wholes.prunes[-1] if history.wholes.prunes else None
            self._anchors.finish(self._signers.trusted, prune, self._period, history.head_number)
        history.coverage.finish()
        if self._tree:
            self._tree.compare(complete=not report.export)
        self._conclude()

    def _read(self) -> bool:
        """Reads on to the ledger's present end, and returns whether there was more."""
        head = self._history.head
        for commit in self._ledger.commits():
            self._history.take(commit)
        return self._history.head is not head

    @property
    def _may_lag(self) -> bool:
        """Whether a writer may be, or have died, in the middle of its work."""
        return not self._report.export and (not self._history.sequence.stopped or bool(self._ledger.tail))

    def _check_without_ledger(self) -> None:
        for name in self._folder.walk():
            if name in (names.CHECKPOINT, names.ESCALATIONS) or names.day_of(name) or names.BASE.match(name):
                self._report.fail(Criterion.CHAIN, name, 1, "the ledger that records this file", "no ledger")
                return
        if self._report.ok and not self._report.export:
            raise CannotCheck(f"no ledger in {self._folder.path}. Name the log folder with --logs.")

    def _check_origin(self) -> None:
        report, history, period = self._report, self._history, self._period
        if history.origin and not (period.export or self._skips):
            muted = report.muted
            report.muted = not history.origin_counts or history.origin.day == period.first_whole_day
            ends.check_origin(history.origin, history.wholes.prunes, report)
            report.muted = muted

    def _survey(self) -> list[Failure]:
        """What is wrong with the folder even after the ledger has been read on.

        A writer commits before it changes a file. So whatever it did before a look at the folder is in the
        ledger as read after that look, and no leniency is needed for a live folder's newer files.
        """
        history = self._history
        survey = Survey(
            self._folder, self._report, self._period, self._ledger, history.appends, history.wholes
        )
        muted, self._report.muted = self._report.muted, False
        suspects: list[Failure] = []
        for name in survey.candidates():
            failure = survey.judge(name, may_lag=self._may_lag)
            if failure and len(suspects) < SUSPECTS_KEPT:
                suspects.append(failure)
            elif failure:
                self._report.add(failure)
        self._report.muted = muted
        history.appends.measure()
        history.wholes.keep_all = True
        # The exception is a staged file, which comes before its commit: a new run's first may be on its way.
        if any(failure.file.endswith(names.STAGED) for failure in suspects):
            time.sleep(STARTING_WRITER_SECONDS)
        for _ in range(CATCH_UPS):
            grew = self._read()
            verdicts = (survey.judge(failure.file, may_lag=self._may_lag) for failure in suspects)
            earlier, suspects = suspects, [failure for failure in verdicts if failure]
            if not suspects or (not grew and suspects == earlier):
                break
        return suspects

    def _check_ends(self) -> None:
        report, history, period, tail = self._report, self._history, self._period, self._ledger.tail
        after_period = report.muted
        if tail:
            report.muted = after_period or not period.has_day(tail.day)
            ends.check_tail(tail, report, after_stop=history.sequence.stopped)
            report.muted = after_period

        def covers(name: str) -> bool:
            day = names.day_of(name)
            return period.has_day(day) if day else not after_period

        history.appends.finish(may_lag=self._may_lag, covers=covers)
        report.muted = False
        if period.export:
            origin = history.origin if history.origin_counts else None
            ends.check_export(period.export, self._ledger.days, origin, history.head, report)
        if history.head:
            ends.check_last_signer(history.head, self._signers, report)

    def _conclude(self) -> None:
        report, export = self._report, self._period.export
        if report.ok and not report.commits:
            where = "in that period" if report.since or report.until else "yet"
            raise CannotCheck(
                f"{self._folder.path} has no finished commit {where}, so there is nothing to verify."
                " Check the folder, --since and --until."
            )
        if export:
            if (report.since or "9") < export.since or (report.until or "") > export.until:
                report.unproven.append("The export holds only a part of the period that was asked for.")
            report.since = max(report.since or "", export.since)
            report.until = min(report.until or export.until, export.until)
        report.stopped = self._history.sequence.stopped and not self._ledger.tail
        report.keys = [fingerprint(key) for key in self._signers.used]
        if report.outside:
            report.note(f"{report.outside} failures lie outside the period; verify all of it to see them")
        if not report.ok and self._may_lag and self._history.appends.lacks_bytes:
            report.note(
                "if the host lost power, start CompSuite, which restores lost lines, and verify again"
            )
        if not self._signers.given:
            report.unproven.append(
                "No key was given, so the ledger's own were used: anyone could have written all of it."
                " Give the public key with --key."
            )
        if Criterion.ANCHORS in report.skipped:
            report.unproven.append(
                "No anchor was given: the newest commits may have been removed, and a holder of the key"
                " may have rewritten any. Give a capture of SEAL lines with --anchor."
            )
        if Criterion.BYTES in report.skipped:
            report.unproven.append("Only the ledger was read: the other files may have been changed.")
        report.unproven += [
            f"{name} was reported as altered before its records were pruned: lines from up to"
            f" {self._base.day} may be changed or missing."
            for name in self._base.altered
        ]
        if self._history.unconfigured:
            report.unproven.append(
                "The config in force at the start is not at hand: until the first one recorded, the roots"
                " and when a reflection was due are not known."
            )
