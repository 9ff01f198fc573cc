"""Commits, read from the ledger without a key. The chain is checked; signatures are left to `verify`."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from compsuite.provenance.folder import LogFolder
from compsuite.provenance.reader import line_start, parse_line
from compsuite.query.days import days_for
from compsuite.query.lines import Lines
from compsuite.query.notices import Notices
from compsuite.records import layout
from compsuite.records.record import MAX_COMMIT_BYTES, Position, Record
from compsuite.records.times import day_of

# These cannot match inside a name, where each quote has a backslash before it.
_SEAL = b'"verb":"SEAL"'
_CLASSIFY = b'"verb":"CLASSIFY"'
_RUN = b'"verb":"RUN"'


class _Seal(NamedTuple):
    ts: str
    commit: int


def commit_at(folder: LogFolder, moment: str, notices: Notices) -> int:
    """The number of the commit whose time is nearest before the moment, or at it; 0 if there is none.

    After a clock step back that need not be the last commit with an earlier time: a clock that was years
    behind for a minute would otherwise make its commits the answer for all those years.
    """
    days = days_for(folder, folder.ledger_days(), None, moment)
    before = [day for day in days if day < day_of(moment)]
    best, latest, stepped = None, "", False
    for day in days[max(0, len(before) - 1) :]:
        with Lines(folder, layout.ledger_name(day), notices) as lines:
            for seal in filter(None, (_seal(parse_line(line)) for line in lines if _SEAL in line)):
                stepped |= seal.ts <= moment < latest
                latest = max(latest, seal.ts)
                if seal.ts <= moment and (best is None or seal > best):
                    best = seal
    if best and stepped:
        notices.tell(f"the clock stepped back across {moment}; taking commit {best.commit}, of {best.ts}")
    return best.commit if best else 0


def is_recorded(folder: LogFolder, after: Position, name: str, sha256: str) -> bool:
    """Whether a WRITE record after that position gives the file this hash."""
    wanted, digits = {"verb": "WRITE", "target": name, "sha256": sha256}, sha256.encode()
    return any(
        digits in line and wanted.items() <= parse_line(line).items()
        for _, lines in _days_after(folder, after, Notices.unheard())
        for line in lines
    )


def changes(
    folder: LogFolder, after: Position, last_commit: float, notices: Notices
) -> Iterator[tuple[Record, Lines]]:
    """The CLASSIFY and RUN records of whole commits. As in the writer, a damaged commit is not applied.

    One commit more is read, and the line after it: only they show that none is missing.
    """
    expected, is_past = line_start(after.hash), False
    for day, lines in _days_after(folder, after, notices):
        kept: list[bytes] = []
        count = size = 0
        for line in lines:
            if not line.startswith(expected):
                lines.damage("does not follow from the line before; a line was changed, added or removed")
                kept, count, size = [], 0, 0
            if is_past:
                return
            expected = line_start(hashlib.sha256(line).hexdigest())
            if _SEAL not in line:
                count, size = count + 1, size + len(line)
                if size <= MAX_COMMIT_BYTES and (_CLASSIFY in line or _RUN in line):
                    kept.append(line)
                continue
            record = parse_line(line)
            seal = _seal(record)
            if seal is None or record.get("records") != count or size > MAX_COMMIT_BYTES:
                lines.damage("the commit that ends here is damaged, and is left out")
            elif not (is_past := seal.commit > last_commit):
                yield from ((parse_line(change), lines) for change in kept)
            kept, count, size = [], 0, 0
        if (count or lines.unfinished) and folder.ledger_days()[-1:] != [day]:
            lines.damage("the day does not end with a whole commit")


def starts_at_the_beginning(folder: LogFolder) -> bool:
    """False if the oldest day's first commit is not the first ever, as in the export of a period."""
    day = folder.ledger_days()[0]
    with Lines(folder, layout.ledger_name(day), Notices.unheard()) as lines:
        first = next((_seal(parse_line(line)) for line in lines if _SEAL in line), None)
    return first is None or first.commit == 1


def _days_after(folder: LogFolder, after: Position, notices: Notices) -> Iterator[tuple[str, Lines]]:
    for day in folder.ledger_days():
        if day >= after.day:
            start = (after.offset, after.line) if day == after.day else (0, 0)
            with Lines(folder, layout.ledger_name(day), notices, *start) as lines:
                yield day, lines


def _seal(record: Record) -> _Seal | None:
    ts, commit = record.get("ts"), record.get("commit")
    return _Seal(ts, commit) if isinstance(ts, str) and isinstance(commit, int) else None
