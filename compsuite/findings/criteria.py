"""Checking acceptance criteria against the disk.

This runs in a subprocess, since reading a root can hang, as on a dead network mount.
"""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from compsuite.errors import describe
from compsuite.findings.ledger import LedgerView
from compsuite.findings.page import describe_criterion
from compsuite.paths.tree import is_within, nearest
from compsuite.provenance import read_file
from compsuite.records.fields import Record
from compsuite.records.record import read_record
from compsuite.records.text import get_name
from compsuite.state.acceptance import Criterion, criteria_for, subject_key
from compsuite.state.coverage import Coverage
from compsuite.state.findings import Finding
from compsuite.watcher.identity import ACCEPTED, why_lost
from compsuite.watcher.mounts import MountTable
from compsuite.watcher.worker.volume import describe_volume

_FORBIDDEN_BITS = {"not-setuid": stat.S_ISUID | stat.S_ISGID, "not-world-writable": stat.S_IWOTH}


class CriterionUnmet(Exception):
    """A criterion does not hold. The message says what was found instead."""


@dataclass
class CriteriaChecker:
    """Checks criteria, given a copy of what it needs from the state."""

    ledger: LedgerView
    roots: list[str]
    coverage: Coverage
    backlogs: dict[str, int]
    """The number of undelivered Errors of each sink, by name."""
    seconds: float
    """The time limit for `check_finding`."""
    reads: list[Record] = field(default_factory=list)
    """A READ record for each file that was opened."""
    _listable: set[str] = field(default_factory=set)
    """The volumes that have already passed `_require_volume`."""
    _deadline: float = float("inf")

    def check_finding(self, finding: Finding) -> tuple[str | None, list[Record]]:
        """Return why the finding is not yet put right, or None if it is, together with the READ records."""
        self._deadline = time.monotonic() + self.seconds
        try:
            for criterion in self._all_criteria(finding):
                if problem := self.check(criterion):
                    raise CriterionUnmet(f"not yet true: {describe_criterion(criterion)} ({problem})")
        except CriterionUnmet as unmet:
            return str(unmet), self.reads
        return None, self.reads

    def check(self, criterion: Criterion) -> str | None:
        """Return None if the criterion holds, or else what was found instead."""
        test, subject = criterion["test"], get_name(criterion, "subject")
        if test == "delivered":
            backlog = self.backlogs.get(subject)
            return (
                "it is not configured" if backlog is None else f"{backlog} are waiting" if backlog else None
            )
        try:
            self._check_deadline()
            # A file must not count as gone merely because its disk is not mounted.
            if volume := nearest(subject, [*self.roots, *self.coverage.volume_paths()]):
                self._require_volume(volume)
            elif not is_within(subject, self.ledger.logs) and test != "readable":
                return "its root is no longer watched"
            if test != "listable":
                self._check_path(test, subject, criterion.get("sha256"))
        except OSError as error:
            return describe(error)
        except CriterionUnmet as unmet:
            return str(unmet)
        return None

    def _all_criteria(self, finding: Finding) -> Iterator[Criterion]:
        """Yield all of a finding's criteria. Those that the state had no room for are derived from the
        ledger."""
        if not finding.criteria:
            raise CriterionUnmet("it has no criterion that a program can test")
        yield from finding.criteria.values()
        if not finding.has_more_criteria:
            return
        if finding.confidence != "observed":
            raise CriterionUnmet("it has more criteria than are kept, so a person must decide")
        seen, count = set(finding.criteria), 0
        for record in self.ledger.errors(finding.after):
            if record["detail"] == finding.rule and is_within(record["target"], finding.root):
                count += 1
                for criterion in criteria_for(record["event"], finding.violation):
                    if subject_key(criterion) not in seen:
                        seen.add(subject_key(criterion))
                        yield criterion
        if count < finding.count:
            raise CriterionUnmet(
                f"only {count} of its {finding.count} Errors are still in the ledger to be tested"
            )

    def _require_volume(self, volume: str) -> None:
        """Raise an exception unless the watcher would accept the folder at this path as the recorded
        volume."""
        if volume in self._listable:
            return
        if (found := describe_volume(nearest(volume, self.roots) or volume, volume)) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        if known := self.coverage.identity(volume):
            with contextlib.closing(MountTable()) as table:
                table.refresh()
                if why_lost(volume, known, found, True, table) != ACCEPTED:
                    raise CriterionUnmet(
                        f"another{', empty' * found.is_empty} folder is in the place of {volume}"
                    )
        self._listable.add(volume)

    def _check_path(self, test: str, path: str, sha256: str | None) -> None:
        """Raise CriterionUnmet or OSError unless the path passes this test."""
        try:
            mode = os.lstat(path).st_mode
        except (FileNotFoundError, NotADirectoryError):
            if test in ("back", "folder"):
                raise
            return
        if test == "gone" and not sha256:
            raise CriterionUnmet("it is still there")
        if mode & _FORBIDDEN_BITS.get(test, 0):
            raise CriterionUnmet(f"its mode is {stat.S_IMODE(mode):04o}")
        if test == "folder" and not stat.S_ISDIR(mode):
            raise CriterionUnmet("it is not a folder")
        if test == "readable" and stat.S_ISDIR(mode):
            os.scandir(path).close()
        elif sha256 or (test == "readable" and stat.S_ISREG(mode)):
            reading = read_file(path, self._check_deadline)
            self.reads.append(read := read_record(path, "criteria", *reading[:3]))
            if reading.error or sha256 not in (None, read["sha256"]):
                raise CriterionUnmet(reading.error or f"its hash is {read['sha256']}")

    def _check_deadline(self, _: bytes = b"") -> None:
        """Raise OSError if the time is up. It takes a chunk so that `read_file` can call it during a long
        read."""
        if time.monotonic() > self._deadline:
            raise OSError(errno.ETIMEDOUT, "the time was up before it was tested")
