"""The audit lines of a period, each checked against the ledger before it is given.

A commit's lines come from the audit log if they have the hash in its WRITE record. From the first that do
not, the rest of the day is made again from the CLASSIFY records. So a log that was rotated, cut or edited
hides no event and adds none.
"""

import contextlib
import hashlib
import io
import itertools
import zlib
from collections.abc import Generator, Iterator
from typing import NamedTuple

from compsuite.provenance.folder import LogFolder, describe_read_error
from compsuite.query.folder import export_days, last_day_for, last_pruned_day, skim
from compsuite.query.ledger_days import LedgerDay, LedgerDays, audit_appends, report_lost_days
from compsuite.query.lines import LineReader, Notices
from compsuite.records import layout
from compsuite.records.fields import Record
from compsuite.records.lines import audit_lines
from compsuite.records.record import MALFORMED, Position

_DIFFERS = "lines from here on are missing, or are not those that the ledger records"
_SURPLUS = "the ledger does not record the lines from here on, so they are left out"
_UNCHECKED = "from here on the ledger cannot confirm it, so it is shown as it stands"


class _Mismatch(NamedTuple):
    """Where an audit log stops being what the ledger says."""

    after: Position
    """The end of the last commit whose lines were found."""
    problem: str
    partial: bytes | None
    """What the log has so far of the newest commit's lines, if only those differ, as they do while the daemon
    writes them.

    Otherwise None.
    """


class AuditLines:
    """Iterates over the audit lines of the days that can hold events of a period, and reports damage.

    Each iteration goes on where the last one ended, so a running daemon can be followed.
    """

    def __init__(self, folder: LogFolder, since: str | None, until: str | None, notices: Notices) -> None:
        self._folder = folder
        self._notices = notices
        self._ledger = LedgerDays(folder, since, notices)
        self._last_day = last_day_for(folder, until)
        self._exported = export_days(folder)
        self._days_read: set[str] = set()
        self._with_commits = self._without_commits = self._current = _AuditLog(folder, "", notices)
        """The last log of a day that has commits, the last of one that has none, and the one being read."""

    def __iter__(self) -> Iterator[bytes]:
        # The logs are looked at before the ledger. A running daemon writes in the other order, so whatever
        # is found now must have its commit.
        first, last = self._ledger.head.day, self._last_day or "9"
        days = {day for day in (*self._folder.audit_days(), *self._exported) if first <= day <= last}
        sizes = {day: self._folder.size(layout.audit_name(day)) for day in days}
        for commits in self._ledger.read(self._last_day):
            day = commits.end.day
            yield from self._without_ledger({each for each in days - self._days_read if each < day})
            self._current = self._with_commits = self._log_of(day)
            yield from self._current.lines(commits, sizes.get(day, 0))
        yield from self._without_ledger(days - self._days_read)

    def damage(self, problem: str) -> None:
        """Report a problem in the line that was given last."""
        self._current.damage(problem)

    def was_rewritten(self) -> bool:
        """Whether the ledger has been cut or replaced, so that iterating cannot go on where it ended."""
        return self._ledger.was_rewritten()

    def _without_ledger(self, days: set[str]) -> Iterator[bytes]:
        """The lines of days that have no commit, as they stand."""
        for day in sorted(days):
            report_lost_days(self._folder, [day], self._notices)
            self._current = self._without_commits = self._log_of(day)
            yield from self._current.unchecked_lines()

    def _log_of(self, day: str) -> "_AuditLog":
        """The day's log, as far as an earlier iteration has read it."""
        self._days_read.add(day)
        begun = (log for log in (self._with_commits, self._without_commits) if log.day == day)
        return next(begun, None) or _AuditLog(self._folder, day, self._notices)


class _AuditLog:
    """One day's audit log, and how far it has been read. It counts bytes and lines as they should be."""

    def __init__(self, folder: LogFolder, day: str, notices: Notices) -> None:
        self.day = day
        self._folder = folder
        self._name = layout.audit_name(day)
        self._notices = notices
        self._offset = 0
        self._number = 0
        self._is_reported = False
        self._unchecked: set[int] = set()
        """The hashes of the lines that were given as they stand, so that the ledger does not repeat them."""

    def lines(self, commits: LedgerDay, size: int) -> Iterator[bytes]:
        """The lines of these commits. `size` is the size that the log had before they were read."""
        mismatch = yield from self._matching_lines(commits, size)
        if mismatch is None:
            return
        is_complete = all(is_right for _, is_right in self._from_ledger(mismatch.after, commits.end))
        if commits.lacks_commits or not is_complete:
            if not is_complete:
                ledger = self._folder / self._folder.stored_name(layout.ledger_name(self.day))
                self._notices.damage(ledger, None, "its events do not have the hashes that it records")
            yield from self.unchecked_lines()
        elif not self._is_being_written(mismatch, commits.end):
            self._report(mismatch.problem)
        for data, _ in self._from_ledger(mismatch.after, commits.end):
            yield from self._split(data)

    def unchecked_lines(self) -> Iterator[bytes]:
        """The rest of the log as it stands. Where the ledger is damaged, it may be the only record left."""
        checked, notices = self._number, Notices.silent() if self._is_pruned() else self._notices
        with LineReader(self._folder, self._name, notices) as lines:
            for count, line in enumerate(itertools.islice(lines, checked, None)):
                self._number = lines.number
                if not count:
                    notices.damage(self._path(), self._number, _UNCHECKED)
                if hash(line) not in self._unchecked:
                    self._unchecked.add(hash(line))
                    yield line
        self._number = checked

    def damage(self, problem: str) -> None:
        self._notices.damage(self._path(), self._number, problem)

    def _matching_lines(self, commits: LedgerDay, size: int) -> Generator[bytes, None, _Mismatch | None]:
        """Give the log's lines for as long as they have their recorded hashes. Returns where that ended."""
        after, appends = commits.start, commits.appends
        if not (appends or commits.is_closed or size > self._offset):
            return None
        # Until a later commit exists, the daemon may not have written the lines of this one.
        newest = None if commits.is_closed else commits.end
        try:
            with self._folder.open_day(self._name) as file:
                file.seek(self._offset)
                for append in appends:
                    data = file.read(append.size) or b""
                    if hashlib.sha256(data).hexdigest() != append.sha256:
                        return _Mismatch(after, _DIFFERS, data if append.end == newest else None)
                    yield from self._split(data)
                    after = append.end
                # In a log that is still growing, further bytes may belong to commits that were not read.
                may_have_grown = newest and size <= self._offset and self._folder.stat(self._name)
                return _Mismatch(after, _SURPLUS, None) if file.read(1) and not may_have_grown else None
        except (OSError, EOFError, zlib.error) as error:
            is_new = isinstance(error, FileNotFoundError) and appends and appends[0].end == newest
            return _Mismatch(after, describe_read_error(error), b"" if is_new and not self._offset else None)

    def _from_ledger(self, start: Position, end: Position) -> Iterator[tuple[bytes, bool]]:
        """Each commit's lines, made from its CLASSIFY records, and whether they have the recorded hash."""
        reader = skim(self._folder, start, ["CLASSIFY", "WRITE"], self.day)
        for records, seal in reader.with_seals() if start != end else ():
            data = _lines_of(records, seal["ts"])
            recorded = [append.sha256 for append in audit_appends(records, reader.head) if append.size]
            yield data, recorded == ([hashlib.sha256(data).hexdigest()] if data else [])
            if reader.head.offset >= end.offset:
                break
        if reader.head != end:
            yield b"", False

    def _is_being_written(self, mismatch: _Mismatch, end: Position) -> bool:
        """Whether the log lacks only the end of the newest commit's lines, which is no damage."""
        if mismatch.partial is None:
            return False
        lines = b"".join(data for data, _ in self._from_ledger(mismatch.after, end))
        return lines.startswith(mismatch.partial)

    def _split(self, data: bytes) -> Iterator[bytes]:
        self._offset += len(data)
        for line in io.BytesIO(data):
            self._number += 1
            if not self._unchecked or hash(line) not in self._unchecked:
                yield line

    def _report(self, problem: str) -> None:
        if not self._is_reported and not self._is_pruned():
            self._notices.replaced_by_ledger(self._path(), self._number + 1, problem)
        self._is_reported = True

    def _is_pruned(self) -> bool:
        """A prune removes a day's files one by one, and may be under way or have been interrupted."""
        return self.day <= (last_pruned_day(self._folder) or "")

    def _path(self) -> str:
        return self._folder / self._folder.stored_name(self._name)


def _lines_of(records: list[Record], ts: str) -> bytes:
    """The audit lines of a commit's records, without those that are too damaged to give one."""
    with contextlib.suppress(*MALFORMED):
        return audit_lines(records, ts)
    return b"".join(_lines_of([record], ts) for record in records) if len(records) > 1 else b""
