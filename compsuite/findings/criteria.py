"""Checking acceptance criteria against the disk.

This runs in a subprocess, since reading a root can hang, as on a dead network mount.
"""

import contextlib
import copy
import errno
import itertools
import os
import stat
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from compsuite.errors import CannotWork, describe
from compsuite.findings.ledger import LedgerView
from compsuite.paths.roots import Roots
from compsuite.paths.tree import is_within, moved_path, nearest
from compsuite.provenance import read_file
from compsuite.records.fields import Record
from compsuite.records.record import read_record
from compsuite.records.text import get_name, pluralize, put_name, quote
from compsuite.state.acceptance import (
    Criterion,
    add_criterion,
    criteria_of_error,
    lacks_attributes,
)
from compsuite.state.coverage import Coverage
from compsuite.state.findings import Finding
from compsuite.state.state import State
from compsuite.watcher.identity import ACCEPTED, why_lost
from compsuite.watcher.mounts import MountTable
from compsuite.watcher.worker.volume import describe_volume

MAX_LISTED_PROBLEMS = 50
_FORBIDDEN_BITS = {"not-setuid": stat.S_ISUID | stat.S_ISGID, "not-world-writable": stat.S_IWOTH}


class CriterionUnmet(Exception):
    """A criterion does not hold. The message follows the subject's name, as in `is missing; restore it`."""


class CheckResult(NamedTuple):
    """What the check of one finding has shown."""

    problem: str | None
    """Why it is not yet put right, or None if its criteria hold."""
    tested: int
    """How many of its Errors were tested in full and found put right."""
    reads: list[Record]


class Problems(NamedTuple):
    """What is still wrong with a finding: the first problems in words, and how many there are."""

    listed: list[str]
    total: int


@dataclass
class CriteriaChecker:
    """Checks criteria, given a copy of what it needs from the state."""

    ledger: LedgerView
    roots: list[str]
    coverage: Coverage
    backlogs: dict[str, int]
    """The number of undelivered Errors of each sink, by name."""
    seconds: float
    """The time limit for `check_finding` and `list_problems`."""
    moves: dict[str, str] = field(default_factory=dict)
    """The roots that have moved, as `Roots.moves` has them. Their files are tested at the new path."""
    reads: list[Record] = field(default_factory=list)
    """A READ record for each file that was opened."""
    _listable: set[str] = field(default_factory=set)
    """The volumes that have already passed `_require_volume`."""
    _deadline: float = float("inf")
    _testable: int = 0
    """How many Errors the criteria of the last finding cover in full."""

    @classmethod
    def of(cls, state: State, ledger: LedgerView, seconds: float) -> Self:
        """Make a checker from a state in which all records are committed."""
        backlogs = {name: sink.backlog for name, sink in state.sinks.queues.items()}
        moves = Roots.of(state.config).moves if state.config else {}
        return cls(ledger, state.findings.roots, copy.deepcopy(state.coverage), backlogs, seconds, moves)

    def check_finding(self, finding: Finding) -> CheckResult:
        """Check all of a finding's criteria, until one does not hold."""
        problem = next(self._problems(finding), None)
        return CheckResult(problem, 0 if problem else self._testable, self.reads)

    def list_problems(self, finding: Finding) -> Problems:
        """Check all of a finding's criteria, and list those that do not hold."""
        problems = self._problems(finding)
        listed = list(itertools.islice(problems, MAX_LISTED_PROBLEMS))
        return Problems(listed, len(listed) + sum(1 for _ in problems))

    def check(self, criterion: Criterion) -> str | None:
        """Return None if the criterion holds, or else what is wrong, in words that follow its subject."""
        test, subject = criterion["test"], get_name(criterion, "subject")
        if test == "delivered":
            if (backlog := self.backlogs.get(subject)) is None:
                return "is not configured any more"
            return f"has yet to take {pluralize(backlog, 'Error')}" if backlog else None
        try:
            self._check_deadline()
            # A file must not count as gone merely because its disk is not mounted.
            if volume := nearest(subject, [*self.roots, *self.coverage.volume_paths()]):
                self._require_volume(volume)
            elif not is_within(subject, self.ledger.logs) and test != "readable":
                return "cannot be tested: its root is no longer watched"
            if test != "listable":
                self._check_path(criterion, subject)
        except OSError as error:
            return f"cannot be {'read' if test in ('readable', 'listable') else 'tested'}: {describe(error)}"
        except CriterionUnmet as unmet:
            return str(unmet)
        return None

    def _problems(self, finding: Finding) -> Iterator[str]:
        """Yield a sentence for each criterion that does not hold. The ledger is read last, if at all."""
        self._deadline = time.monotonic() + self.seconds
        criteria = kept = {} if finding.needs_lookup else finding.criteria
        self._testable = finding.count - finding.unchecked
        yield from self._unmet(kept.values())
        if finding.has_more_criteria or finding.needs_lookup:
            try:
                criteria, self._testable = self._criteria_from_ledger(finding)
            except CannotWork as error:
                yield str(error)
                return
            yield from self._unmet(each for key, each in criteria.items() if each != kept.get(key))
        if not criteria:
            yield "no program can test it, so a person must decide"

    def _unmet(self, criteria: Iterable[Criterion]) -> Iterator[str]:
        for criterion in criteria:
            subject = get_name(criterion, "subject")
            if not nearest(subject, self.roots) and (moved := moved_path(subject, self.moves)):
                criterion = criterion.copy()
                put_name(criterion, "subject", moved)
            if problem := self.check(criterion):
                noun = "the sink " if criterion["test"] == "delivered" else ""
                yield f"{noun}{quote(criterion['subject'])} {problem}"

    def _criteria_from_ledger(self, finding: Finding) -> tuple[dict[str, Criterion], int]:
        """Derive all of a finding's criteria from its Errors, and count those covered in full."""
        if finding.confidence != "observed":
            raise CannotWork("it has more criteria than are kept, so a person must decide")
        criteria: dict[str, Criterion] = {}
        count = testable = 0
        for record, before in (
            self.ledger.errors_with_earlier_state(finding.after, self.reads)
            if finding.needs_lookup
            else self.ledger.errors(finding.after)
        ):
            if record["detail"] == finding.rule and self._is_in_root(record["target"], finding.root):
                own, is_testable = criteria_of_error(record, finding.violation, before)
                count += 1
                testable += is_testable
                for criterion in own:
                    add_criterion(criteria, criterion)
        if count < finding.count:
            raise CannotWork(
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
            raise CriterionUnmet(f"cannot be tested: {volume} is missing")
        if known := self.coverage.identity(volume):
            with contextlib.closing(MountTable()) as table:
                table.refresh()
                if why_lost(volume, known, found, True, table) != ACCEPTED:
                    other = "another, empty folder" if found.is_empty else "another folder"
                    raise CriterionUnmet(f"cannot be tested: {other} is in the place of {volume}")
        self._listable.add(volume)

    def _check_path(self, criterion: Criterion, path: str) -> None:
        """Raise CriterionUnmet or OSError unless the criterion holds for its path."""
        test, sha256 = criterion["test"], criterion.get("sha256")
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            if test in ("back", "folder"):
                raise CriterionUnmet("is missing; restore it") from None
            return
        if test == "gone" and not sha256:
            raise CriterionUnmet("is still there; remove it")
        mode = status.st_mode
        if test == "folder" and not stat.S_ISDIR(mode):
            raise CriterionUnmet("is not a folder; restore the folder")
        if test == "readable" and stat.S_ISDIR(mode):
            os.scandir(path).close()
        elif sha256 or (test == "readable" and stat.S_ISREG(mode)):
            reading = read_file(path, self._check_deadline)
            self.reads.append(read := read_record(path, "criteria", *reading[:3]))
            if reading.error:
                raise CriterionUnmet(f"cannot be read: {reading.error}")
            if sha256 not in (None, read["sha256"]):
                remedy = "remove it, or restore" if test == "gone" else "restore"
                raise CriterionUnmet(
                    f"has other content than before; {remedy} the version with SHA-256 {sha256}"
                )
        _check_attributes(criterion, status)

    def _check_deadline(self, _: bytes = b"") -> None:
        """Raise OSError if the time is up. It takes a chunk so that `read_file` can call it during a long
        read."""
        if time.monotonic() > self._deadline:
            raise OSError(errno.ETIMEDOUT, "the time was up")


def _check_attributes(criterion: Criterion, status: os.stat_result) -> None:
    """Raise CriterionUnmet unless a file's mode and owner are as the criterion asks."""
    if lacks_attributes(criterion):
        raise CriterionUnmet("has no earlier mode and owner on record, so a person must decide")
    mode, forbidden = stat.S_IMODE(status.st_mode), _FORBIDDEN_BITS.get(criterion["test"], 0)
    if "not_world_writable" in criterion and stat.S_ISREG(status.st_mode):
        forbidden |= stat.S_IWOTH
    earlier = int(criterion["mode"], 8) if "mode" in criterion else mode
    if mode & (forbidden | ~earlier) or ("exact" in criterion and mode != earlier):
        wanted = (earlier if "exact" in criterion else mode & earlier) & ~forbidden
        raise CriterionUnmet(f"has the mode {mode:04o}; change it to {wanted:04o}")
    if "uid" in criterion and (status.st_uid, status.st_gid) != (criterion["uid"], criterion["gid"]):
        owner = f"{criterion['uid']}:{criterion['gid']}"
        raise CriterionUnmet(f"has the owner {status.st_uid}:{status.st_gid}; change it to {owner}")
