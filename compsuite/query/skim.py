"""The state without its index, read quickly: the checkpoint's first two lines, and the ledger after them.

After a first scan that part of the ledger has two or three lines a file. They are counted and never parsed.
Nothing is authenticated here: that is the work of `verify`.
"""

import contextlib
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import IO

import orjson

from compsuite.provenance.folder import LogFolder
from compsuite.records import layout
from compsuite.records.record import MALFORMED, MAX_LINE_BYTES, Commit, Position, Record
from compsuite.records.shapes import reject_malformed
from compsuite.state.snapshot import load_head
from compsuite.state.state import State
from compsuite.state.tallies import DayCounts

BLOCK_BYTES = 1 << 20
# Neither can match inside a name, where each quote has a backslash before it. Both start with `ve`,
# since a search is quick only when its first letter is fixed and rare.
_SEVERITY = re.compile(rb'vent":\{"severity":"(\w+)"')
_WORTH_PARSING = re.compile(rb've(?:rb":"(?!READ"|CLASSIFY"|ESCALATE")|nt":"system")')
_ESCALATION: Record = {"verb": "ESCALATE", "detail": ""}


class Skim:
    def __init__(self, folder: LogFolder) -> None:
        self.state = _newest_snapshot(folder)
        self._records: list[Record] = []
        self._events: Counter[bytes] = Counter()
        start = self.state.position
        for day in folder.ledger_days():
            if day >= start.day:
                with folder.open_day(layout.ledger_name(day)) as file:
                    self._read_day(file, day, start.offset if day == start.day else 0)

    def _read_day(self, file: IO[bytes], day: str, offset: int) -> None:
        file.seek(offset)
        self._records, self._events = [], Counter()
        while block := file.read(BLOCK_BYTES) + file.readline(MAX_LINE_BYTES):
            done = 0
            for start, end in _lines_worth_parsing(block):
                self._events.update(_SEVERITY.findall(block, done, start))
                done = end
                with contextlib.suppress(*MALFORMED):
                    self._take(orjson.loads(block[start:end]), day, offset + end)
            self._events.update(_SEVERITY.findall(block, done))
            offset += len(block)

    def _take(self, record: Record, day: str, offset: int) -> None:
        if record["verb"] != "SEAL":
            self._records.append(record)
            return
        records, events = reject_malformed(self._records), self._events
        self._records, self._events = [], Counter()
        errors = events[b"Error"] + sum(r["verb"] == "CLASSIFY" and r["severity"] == "Error" for r in records)
        records += [_ESCALATION] * errors
        self.state.replay(Commit(records, record["ts"], Position(day, offset, 0, record["commit"]), 0, False))
        counts = self.state.activity.days.setdefault(day, DayCounts()).severities
        for severity, count in events.items():
            counts[severity.decode()] = counts.get(severity.decode(), 0) + count


def _lines_worth_parsing(block: bytes) -> Iterator[tuple[int, int]]:
    end = 0
    while match := _WORTH_PARSING.search(block, end):
        start, end = block.rfind(b"\n", 0, match.start()) + 1, block.find(b"\n", match.end()) + 1
        if not end:
            return
        yield start, end


def _newest_snapshot(folder: LogFolder) -> State:
    for name in (layout.CHECKPOINT, *reversed(folder.base_files())):
        with contextlib.suppress(FileNotFoundError, EOFError, zlib.error, *MALFORMED):
            if folder.stat(name):
                with folder.open_day(name) as file:
                    state = load_head(file)
                if state and _goes_on_from(folder, state.position):
                    return state
    return State()


def _goes_on_from(folder: LogFolder, position: Position) -> bool:
    """A snapshot's own WRITE record comes after it, so a ledger that belongs to it has a next line."""
    for day in folder.ledger_days():
        if day >= position.day:
            with folder.open_day(layout.ledger_name(day)) as file:
                file.seek(position.offset if day == position.day else 0)
                if line := file.readline(MAX_LINE_BYTES):
                    return bool(orjson.loads(line)["prev"] == position.hash)
    return False
