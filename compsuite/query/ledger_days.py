"""What the ledger says that each day's audit log holds, and whether the ledger itself lacks commits.

Only the WRITE and SEAL lines are parsed, and neither the chain nor a signature is checked. That is enough to
find an accident, and leaves the proof to `verify`.
"""

from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from compsuite.provenance.folder import LogFolder
from compsuite.provenance.reader import TRUST_FIRST_LINE, Check, CommitReader, read_commits
from compsuite.query.folder import export_days, last_pruned_day, skim, stored_state
from compsuite.query.lines import Notices
from compsuite.records import layout
from compsuite.records.fields import Record
from compsuite.records.record import MAX_COMMIT_BYTES, Position
from compsuite.records.times import day_of
from compsuite.state.logs import LogFiles

# A search that begins this far before the end of a commit finds its SEAL.
TAIL_BYTES = 4096


class AuditAppend(NamedTuple):
    """The lines that one commit added to its day's audit log. `end` is the end of that commit.

    It has no offset. An intact log is all of its appends in a row, while the recorded offsets jump where the
    daemon found the log altered.
    """

    size: int
    sha256: str
    end: Position


@dataclass
class LedgerDay:
    """The commits of one day's file between two positions."""

    start: Position
    end: Position
    lacks_commits: bool = False
    """Whether commits are missing among these, or directly before or after them."""
    is_closed: bool = False
    """Whether a later day has a commit, which shows that all writes of this day were done."""
    appends: list[AuditAppend] = field(default_factory=list)


def audit_appends(records: list[Record], end: Position) -> list[AuditAppend]:
    """The appends to the audit log among a commit's records, which may have any shape."""
    return [
        AuditAppend(size, str(record.get("sha256")), end)
        for record in records
        if record.get("detail") == "audit" and record.get("verb") == "WRITE" and "error" not in record
        if isinstance(size := record.get("bytes"), int) and 0 <= size <= MAX_COMMIT_BYTES
    ]


class LedgerDays:
    """Reads the ledger from the day of `since` on, and reports the commits that it lacks."""

    def __init__(self, folder: LogFolder, since: str | None, notices: Notices) -> None:
        self.head = Position(day_of(since or ""))
        """The end of the last commit read."""
        self._folder = folder
        self._since = since or ""
        self._notices = notices
        # The checkpoint is read before the ledger, so that a running daemon cannot put it ahead.
        checkpoint = stored_state(folder, layout.CHECKPOINT)
        self._checkpoint = checkpoint.position if checkpoint else None
        self._known = checkpoint.logs if checkpoint else LogFiles()

    def read(self, last_day: str | None) -> Iterator[LedgerDay]:
        """The commits after `head`, up to the end of `last_day` or of the ledger."""
        self._check_known_damage(last_day or "9")
        reader = skim(self._folder, self.head, ["WRITE"])
        today = LedgerDay(self.head, self.head) if self.head.offset else None
        for records, seal in reader.with_seals():
            end = reader.head
            is_gap = end.commit != self.head.commit + 1 and self._check_gap(end, seal["ts"])
            if today and is_gap:
                today.lacks_commits = True
            if today and end.day != today.end.day:
                today.is_closed = True
                yield today
                today = None
            if last_day is not None and end.day > last_day:
                break
            today = today or LedgerDay(Position(end.day), end, is_gap)
            today.appends += audit_appends(records, end)
            today.end = self.head = end
        else:
            is_cut = self._check_end()
            if today:
                today.lacks_commits |= is_cut
                yield today
        self._report_unreadable(reader)

    def was_rewritten(self) -> bool:
        """Whether the last commit read is no longer where it was."""
        return bool(self.head.offset) and self.head not in self._ends_from(self.head.day, self.head.offset)

    def _check_known_damage(self, last_day: str) -> None:
        """Report the damage that the checkpoint lists, since it may leave no gap in the commit numbers.

        Only the first call does anything.
        """
        known, self._known = self._known, LogFiles()
        for since, *_, until in (period for period in known.lost_periods if len(period) > 1):
            if until >= self._since and day_of(since) <= last_day:
                problem = f"commits were lost between {since or 'the start'} and {until}"
                self._notices.damage(self._folder / layout.LEDGER_FOLDER, None, f"{problem}; see quarantine/")
        for day in sorted({place.partition(":")[0] for place in known.known_breaks}):
            if day_of(self._since) <= day <= last_day and day in self._folder.ledger_days():
                reader = read_commits(
                    self._folder,
                    start=Position(day),
                    until=day,
                    verbs=(),
                    check=Check.CHAIN,
                    look_back_bytes=TRUST_FIRST_LINE,
                    skip_unreadable=True,
                )
                deque(reader, maxlen=0)
                self._report_unreadable(reader)

    def _check_gap(self, end: Position, ts: str) -> bool:
        """Report the commits that are missing before the one at `end`, and return whether there are any."""
        if not self.head.commit and ts < self._since:
            return False
        before = self.head.commit or self._last_commit_before(end.day)
        if not before and end.day in export_days(self._folder)[:1]:
            return False
        pruned = self._last_pruned_commit()
        expected = max(before, pruned) + 1
        if end.commit == expected or end.commit <= pruned:
            return False
        problem = f"commit {end.commit} stands where commit {expected} should"
        if end.commit > expected:
            problem = f"the ledger lacks {_commits(expected, end.commit - 1)}, from before {ts}"
        self._notices.damage(self._path(end.day), None, problem)
        return True

    def _check_end(self) -> bool:
        """Report the commits that are missing at the ledger's end, and return whether there are any."""
        checkpoint, self._checkpoint = self._checkpoint, None
        if checkpoint is None:
            return False
        last = self.head.commit or self._last_commit_before(self.head.day)
        return report_cut_end(self._folder, last, checkpoint, self._notices)

    def _last_commit_before(self, day: str) -> int:
        """The number of the last commit in the files of earlier days, or 0."""
        for earlier in reversed([each for each in self._folder.ledger_days() if each < day]):
            # A torn commit may hide the last SEAL from the short search.
            for offset in (self._folder.size(layout.ledger_name(earlier)), 0):
                if last := max(self._ends_from(earlier, offset), default=None):
                    return last.commit
        return 0

    def _last_pruned_commit(self) -> int:
        day = last_pruned_day(self._folder)
        base = stored_state(self._folder, layout.base_name(day)) if day else None
        return base.position.commit if base else 0

    def _ends_from(self, day: str, offset: int) -> Iterator[Position]:
        """The ends of the day's commits, from shortly before `offset` on."""
        reader = skim(self._folder, Position(day, max(0, offset - TAIL_BYTES)), (), day)
        return (reader.head for _ in reader.with_seals())

    def _report_unreadable(self, reader: CommitReader) -> None:
        for day, number, problem in reader.bad_lines:
            if day > (last_pruned_day(self._folder) or ""):
                self._notices.damage(self._path(day), number, problem)

    def _path(self, day: str) -> str:
        return self._folder / self._folder.stored_name(layout.ledger_name(day))


def report_cut_end(folder: LogFolder, last_commit: int, checkpoint: Position, notices: Notices) -> bool:
    """Report a ledger that ends before the checkpoint's commit, and return whether it does."""
    if is_cut := last_commit < checkpoint.commit:
        problem = f"the ledger lacks {_commits(last_commit + 1, checkpoint.commit)} at its end"
        notices.damage(folder / layout.LEDGER_FOLDER, None, f"{problem}, which the checkpoint knows of")
    return is_cut


def report_lost_days(folder: LogFolder, days: Collection[str], notices: Notices) -> None:
    """Report days that should have a commit and have none, unless they were pruned."""
    for day in sorted(days):
        if day > (last_pruned_day(folder) or ""):
            notices.damage(folder / layout.ledger_name(day), None, "it is missing, or holds no commit")


def _commits(first: int, last: int) -> str:
    return f"commit {first}" if first == last else f"commits {first} to {last}"
