"""Checking acceptance criteria against the disk.

This runs in a subprocess, since reading a root can hang, as on a dead network mount.
"""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from compsuite.errors import describe
from compsuite.findings.ledger import LedgerView
from compsuite.findings.page import describe_criterion
from compsuite.paths.tree import is_within, nearest
from compsuite.provenance import read_file
from compsuite.records.fields import Record
from compsuite.records.record import read_record
from compsuite.records.text import get_name
from compsuite.state.acceptance import (
    Criterion,
    add_criterion,
    criteria_for,
    is_fully_testable,
    lacks_attributes,
)
from compsuite.state.coverage import Coverage
from compsuite.state.findings import Finding
from compsuite.watcher.identity import ACCEPTED, why_lost
from compsuite.watcher.mounts import MountTable
from compsuite.watcher.worker.volume import describe_volume

_FORBIDDEN_BITS = {"not-setuid": stat.S_ISUID | stat.S_ISGID, "not-world-writable": stat.S_IWOTH}


class CriterionUnmet(Exception):
    """A criterion does not hold. The message says what was found instead."""


class CheckResult(NamedTuple):
    """What the check of one finding has shown."""

    problem: str | None
    """Why it is not yet put right, or None if its criteria hold."""
    tested: int
    """How many of its Errors were tested in full and found put right."""
    reads: list[Record]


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

    def check_finding(self, finding: Finding) -> CheckResult:
        """Check all of a finding's criteria, until one does not hold."""
        self._deadline = time.monotonic() + self.seconds
        try:
            kept = {} if finding.needs_lookup else finding.criteria
            self._require(kept.values())
            criteria, tested = kept, finding.count - finding.unchecked
            if finding.has_more_criteria or finding.needs_lookup:
                criteria, tested = self._criteria_from_ledger(finding)
                self._require(each for key, each in criteria.items() if each != kept.get(key))
            if not criteria:
                raise CriterionUnmet("it has no criterion that a program can test")
        except CriterionUnmet as unmet:
            return CheckResult(str(unmet), 0, self.reads)
        return CheckResult(None, tested, self.reads)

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
                self._check_path(criterion, subject)
        except OSError as error:
            return describe(error)
        except CriterionUnmet as unmet:
            return str(unmet)
        return None

    def _require(self, criteria: Iterable[Criterion]) -> None:
        for criterion in criteria:
            if problem := self.check(criterion):
                raise CriterionUnmet(f"not yet true: {describe_criterion(criterion)} ({problem})")

    def _criteria_from_ledger(self, finding: Finding) -> tuple[dict[str, Criterion], int]:
        """Derive all of a finding's criteria from its Errors, and count those covered in full."""
        if finding.confidence != "observed":
            raise CriterionUnmet("it has more criteria than are kept, so a person must decide")
        criteria: dict[str, Criterion] = {}
        count = testable = 0
        for record, before in (
            self.ledger.errors_with_earlier_state(finding.after, self.reads)
            if finding.needs_lookup
            else self.ledger.errors(finding.after)
        ):
            if record["detail"] == finding.rule and self._is_in_root(record["target"], finding.root):
                own = criteria_for(record["event"], finding.violation, before)
                count += 1
                testable += is_fully_testable(record["event"], finding.violation, own)
                for criterion in own:
                    add_criterion(criteria, criterion)
        if count < finding.count:
            raise CriterionUnmet(
                f"only {count} of its {finding.count} Errors are still in the ledger to be tested"
            )
        return criteria, min(testable, finding.count)

    def _is_in_root(self, path: str, root: str) -> bool:
        """Whether the path lies in this root, and in none that is nested in it."""
        return nearest(path, [root, *self.roots]) == root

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

    def _check_path(self, criterion: Criterion, path: str) -> None:
        """Raise CriterionUnmet or OSError unless the criterion holds for its path."""
        test, sha256 = criterion["test"], criterion.get("sha256")
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            if test in ("back", "folder"):
                raise
            return
        if test == "gone" and not sha256:
            raise CriterionUnmet("it is still there")
        mode = status.st_mode
        if test == "folder" and not stat.S_ISDIR(mode):
            raise CriterionUnmet("it is not a folder")
        if test == "readable" and stat.S_ISDIR(mode):
            os.scandir(path).close()
        elif sha256 or (test == "readable" and stat.S_ISREG(mode)):
            reading = read_file(path, self._check_deadline)
            self.reads.append(read := read_record(path, "criteria", *reading[:3]))
            if reading.error or sha256 not in (None, read["sha256"]):
                raise CriterionUnmet(reading.error or f"its hash is {read['sha256']}")
        _check_attributes(criterion, status)

    def _check_deadline(self, _: bytes = b"") -> None:
        """Raise OSError if the time is up. It takes a chunk so that `read_file` can call it during a long
        read."""
        if time.monotonic() > self._deadline:
            raise OSError(errno.ETIMEDOUT, "the time was up before it was tested")


def _check_attributes(criterion: Criterion, status: os.stat_result) -> None:
    """Raise CriterionUnmet unless a file's mode and owner are as the criterion asks."""
    if lacks_attributes(criterion):
        raise CriterionUnmet("the ledger does not show what they were, so a person must decide")
    mode, forbidden = stat.S_IMODE(status.st_mode), _FORBIDDEN_BITS.get(criterion["test"], 0)
    if "not_world_writable" in criterion and stat.S_ISREG(status.st_mode):
        forbidden |= stat.S_IWOTH
    earlier = int(criterion["mode"], 8) if "mode" in criterion else mode
    if mode & (forbidden | ~earlier) or ("exact" in criterion and mode != earlier):
        raise CriterionUnmet(f"its mode is {mode:04o}")
    if "uid" in criterion and (status.st_uid, status.st_gid) != (criterion["uid"], criterion["gid"]):
        raise CriterionUnmet(f"its owner is {status.st_uid}:{status.st_gid}")
