"""Reading commits back from the ledger. Only those whose chain and signature hold come out."""

import gzip
import hashlib
import zlib
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

import orjson

from compsuite.provenance.folder import LogFolder
from compsuite.provenance.keys import is_signed
from compsuite.records import layout
from compsuite.records.record import MAX_COMMIT_BYTES, MAX_LINE_BYTES, Commit, Position, Record
from compsuite.records.shapes import reject_malformed

MAX_BREAKS = 100


class ChainBreak(NamedTuple):
    """Where a line does not follow from the one before."""

    day: str
    offset: int

    def __str__(self) -> str:
        return f"{self.day}:{self.offset}"


def line_start(previous_hash: str) -> bytes:
    return b'{"prev":"%b"' % previous_hash.encode()


def parse_line(line: bytes) -> Record:
    """The line's record, or an empty one for junk."""
    try:
        record = orjson.loads(line)
    except orjson.JSONDecodeError:
        return {}
    return record if isinstance(record, dict) else {}


class CommitReader:
    """Iterates over the authentic commits after a position, and skips damage to find more. Their
    records are `reject_malformed`.

    `look_back_bytes` before that position are read too, for their chain alone. Afterwards `head` is the
    last authentic SEAL, `breaks` the damage before it, and `foreign_key` a key that was not trusted.
    With None for `trusted`, as for a reader that has no keys, any key's signature will do.
    """

    def __init__(
        self, folder: LogFolder, trusted: Sequence[str] | None, after: Position, look_back_bytes: int = 0
    ) -> None:
        self.head = after
        self.breaks: list[ChainBreak] = []
        self.foreign_key: str | None = None
        self._folder = folder
        self._trusted = trusted
        self._look_back_bytes = look_back_bytes
        self._expected = None if look_back_bytes else line_start(after.hash)
        self._unconfirmed: list[ChainBreak] = []
        self._rejected: ChainBreak | None = None

    def __iter__(self) -> Iterator[Commit]:
        for day, offset in self._starts():
            try:
                with self._folder.open_day(layout.ledger_name(day)) as file:
                    yield from self._commits(file, day, offset)
            except (gzip.BadGzipFile, EOFError, zlib.error):
                self._rejected = self._rejected or ChainBreak(day, 0)

    def all_breaks(self) -> list[ChainBreak]:
        """The breaks after `head` too."""
        return self.breaks + self._unconfirmed

    def _starts(self) -> list[tuple[str, int]]:
        days = self._folder.ledger_days()
        starts = [(day, 0) for day in days if day > self.head.day]
        wanted = self._look_back_bytes
        for day in reversed([day for day in days if day <= self.head.day]):
            size = self.head.offset if day == self.head.day else self._folder.size(layout.ledger_name(day))
            if day < self.head.day and (wanted <= 0 or not size):
                break
            starts.insert(0, (day, max(0, size - wanted)))
            wanted -= size
        return starts

    def _commits(self, file: IO[bytes], day: str, offset: int) -> Iterator[Commit]:
        file.seek(offset)
        if offset and self._expected is None:
            offset += len(file.readline(MAX_LINE_BYTES))
        number = self.head.line if offset else 0
        records: list[Record] = []
        start = offset
        while line := file.readline(MAX_LINE_BYTES):
            if self._expected and not line.startswith(self._expected):
                if len(self._unconfirmed) < MAX_BREAKS:
                    self._unconfirmed.append(ChainBreak(day, offset))
                records, start = [], offset
            digest = hashlib.sha256(line).hexdigest()
            self._expected = line_start(digest)
            offset += len(line)
            number += 1
            if digest == self.head.hash:
                number = self.head.line
            record = parse_line(line)
            if record.get("verb") != "SEAL" and offset - start <= MAX_COMMIT_BYTES:
                records.append(record)
                continue
            if self._is_new(record) and self._is_authentic(line, record, len(records)):
                self._confirm_damage()
                self.head = Position(day, offset, number, record["commit"], digest, record["key"])
                yield Commit(
                    reject_malformed(records), record["ts"], self.head, offset - start, "synced" in record
                )
            elif self._is_new(record):
                self._rejected = self._rejected or ChainBreak(day, start)
            records, start = [], offset

    def _is_new(self, seal: Record) -> bool:
        number = seal.get("commit")
        return not isinstance(number, int) or number > self.head.commit

    def _is_authentic(self, line: bytes, seal: Record, count: int) -> bool:
        key = seal.get("key")
        if not isinstance(key, str) or not is_signed(line, key):
            return False
        if self._trusted is None:
            return seal.get("records") == count
        # A key is retired once a later one has signed, for it may have been replaced because it leaked.
        newest = self._trusted.index(self.head.key) if self.head.key in self._trusted else 0
        if key not in self._trusted[newest:]:
            self.foreign_key = key
            return False
        return seal.get("records") == count

    def _confirm_damage(self) -> None:
        if self._unconfirmed or self._rejected:
            self.breaks += self._unconfirmed or filter(None, [self._rejected])
            del self.breaks[MAX_BREAKS:]
            self._unconfirmed, self._rejected = [], None
