"""Whether a closed day's files are still what the ledger says."""

import gzip
import hashlib
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from compsuite.provenance import read_file
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.reader import ChainBreak, CommitReader
from compsuite.records import layout
from compsuite.records.record import Commit, Record, read_record
from compsuite.state.logs import Append

_GZIP = 16 + zlib.MAX_WBITS


class Staged(NamedTuple):
    """What a job hands back. Its records are in the order in which they are to be added."""

    records: list[Record]
    altered: list[str]
    breaks: list[ChainBreak]


def commits_through(reader: CommitReader, day: str) -> Iterator[Commit]:
    """It reads one commit further, since only the next day's first line proves this day's last."""
    for commit in reader:
        if commit.end.day > day:
            return
        yield commit


class _Comparer:
    """Takes a log's bytes as they come, and holds them against its appends."""

    def __init__(self, appends: Iterable[Append]) -> None:
        self.size = 0
        self._left = [append for append in appends if append.size][::-1]
        self._digest = hashlib.sha256()
        self._is_good = True

    def take(self, chunk: bytes) -> None:
        rest = memoryview(chunk)
        while rest and self._left:
            append = self._left[-1]
            part = rest[: max(0, append.offset + append.size - self.size)]
            self._digest.update(part)
            self.size, rest = self.size + len(part), rest[len(part) :]
            if self.size >= append.offset + append.size:
                self._is_good &= self._digest.hexdigest() == self._left.pop().sha256
                self._digest = hashlib.sha256()
        self._is_good &= not rest

    @property
    def matches(self) -> bool:
        return self._is_good and not self._left


def check_log(
    folder: LogFolder,
    log: str,
    appends: list[Append],
    records: list[Record],
    receive: Callable[[bytes], object] = len,
    limit: int | None = None,
) -> bool:
    """Whether the log, or its first `limit` bytes, is exactly these appends. Its READ joins `records`."""
    name = log if folder.stat(log) or log == layout.ESCALATIONS else f"{log}.gz"
    comparer, unpacker = _Comparer(appends), zlib.decompressobj(_GZIP)

    def take(chunk: bytes) -> None:
        try:
            plain = chunk if name == log else unpacker.decompress(chunk)
        except zlib.error as error:
            raise gzip.BadGzipFile(str(error)) from None
        comparer.take(plain)
        receive(plain)

    reading = read_file(folder / name, take, limit=limit)
    records.append(read_record(name, "retention", *reading[:3]))
    return comparer.matches and not reading.error
