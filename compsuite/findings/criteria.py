"""Testing acceptance criteria. This touches the roots, so it runs in a process of its own."""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from compsuite.errors import describe
from compsuite.findings.ledger import LedgerView
from compsuite.findings.page import in_words
from compsuite.paths.tree import is_within, nearest
from compsuite.provenance import read_file
from compsuite.records.record import Record, read_record
from compsuite.records.text import get_name
from compsuite.state.acceptance import Criterion, criteria_for, subject_key
from compsuite.state.coverage import Coverage
from compsuite.state.findings import Finding
from compsuite.watcher.identity import ACCEPTED, why_lost
from compsuite.watcher.mounts import MountTable
from compsuite.watcher.worker.volume import describe_volume

_FORBIDDEN_BITS = {"not-setuid": stat.S_ISUID | stat.S_ISGID, "not-world-writable": stat.S_IWOTH}


class Unmet(Exception):
    """The message says what was found."""


@dataclass
class Tester:
    """It holds what the ledger says now, and collects a READ record for each file that it opens."""

    ledger: LedgerView
    roots: list[str]
    coverage: Coverage
    backlogs: dict[str, int]
    seconds: float
    reads: list[Record] = field(default_factory=list)
    _listable: set[str] = field(default_factory=set)
    _deadline: float = float("inf")

    def test_finding(self, finding: Finding) -> tuple[str | None, list[Record]]:
        """Why it is not yet put right, if it is not; and the READ records."""
        self._deadline = time.monotonic() + self.seconds
        try:
            for criterion in self._criteria(finding):
                if problem := self.test(criterion):
                    raise Unmet(f"not yet true: {in_words(criterion)} ({problem})")
        except Unmet as unmet:
            return str(unmet), self.reads
        return None, self.reads

    def test(self, criterion: Criterion) -> str | None:
        """What is found instead, if it does not hold."""
        test, subject = criterion["test"], get_name(criterion, "subject")
        if test == "delivered":
            backlog = self.backlogs.get(subject)
            return (
                "it is not configured" if backlog is None else f"{backlog} are waiting" if backlog else None
            )
        try:
            self._keep_time()
            # A file is not gone just because its disk is.
            if volume := nearest(subject, [*self.roots, *self.coverage.volume_paths()]):
                self._require_volume(volume)
            elif not is_within(subject, self.ledger.logs) and test != "readable":
                return "its root is no longer watched"
            if test != "listable":
                self._test_path(test, subject, criterion.get("sha256"))
        except OSError as error:
            return describe(error)
        except Unmet as unmet:
            return str(unmet)
        return None

    def _criteria(self, finding: Finding) -> Iterator[Criterion]:
        """Those that the state has no room for are made again from the finding's Errors."""
        if not finding.criteria:
            raise Unmet("it has no criterion that a program can test")
        yield from finding.criteria.values()
        if not finding.has_more_criteria:
            return
        if finding.confidence != "observed":
            raise Unmet("it has more criteria than are kept, so a person must decide")
        seen, count = set(finding.criteria), 0
        for record in self.ledger.errors(finding.after):
            if record["detail"] == finding.rule and is_within(record["target"], finding.root):
                count += 1
                for criterion in criteria_for(record["event"], finding.violation):
                    if subject_key(criterion) not in seen:
                        seen.add(subject_key(criterion))
                        yield criterion
        if count < finding.count:
            raise Unmet(f"only {count} of its {finding.count} Errors are still in the ledger to be tested")

    def _require_volume(self, volume: str) -> None:
        """Raises unless the folder there is one that the watcher would take for the recorded one."""
        if volume in self._listable:
            return
        if (found := describe_volume(nearest(volume, self.roots) or volume, volume)) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        if known := self.coverage.identity(volume):
            with contextlib.closing(MountTable()) as table:
                table.refresh()
                if why_lost(volume, known, found, True, table) != ACCEPTED:
                    raise Unmet(f"another{', empty' * found.is_empty} folder is in the place of {volume}")
        self._listable.add(volume)

    def _test_path(self, test: str, path: str, sha256: str | None) -> None:
        try:
            mode = os.lstat(path).st_mode
        except (FileNotFoundError, NotADirectoryError):
            if test in ("back", "folder"):
                raise
            return
        if test == "gone" and not sha256:
            raise Unmet("it is still there")
        if mode & _FORBIDDEN_BITS.get(test, 0):
            raise Unmet(f"its mode is {stat.S_IMODE(mode):04o}")
        if test == "folder" and not stat.S_ISDIR(mode):
            raise Unmet("it is not a folder")
        if test == "readable" and stat.S_ISDIR(mode):
            os.scandir(path).close()
        elif sha256 or (test == "readable" and stat.S_ISREG(mode)):
            reading = read_file(path, self._keep_time)
            self.reads.append(read := read_record(path, "criteria", *reading[:3]))
            if reading.error or sha256 not in (None, read["sha256"]):
                raise Unmet(reading.error or f"its hash is {read['sha256']}")

    def _keep_time(self, _: bytes = b"") -> None:
        if time.monotonic() > self._deadline:
            raise OSError(errno.ETIMEDOUT, "the time was up before it was tested")
