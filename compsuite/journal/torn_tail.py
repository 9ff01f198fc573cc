"""Torn commits, and any other bytes that follow the ledger's last authentic SEAL.

A crash in the middle of an append leaves a commit without its SEAL. Nothing of it was ever shown, so it does
not count. The next start copies such a tail to `provenance/torn-HASH`, cuts it off the ledger, and finds the
changes again by scanning. `recovery.py` decides which event says so.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from functools import partial
from typing import IO, NamedTuple

from compsuite.provenance import WriteResult, read_file, write_file
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.reader import line_start, parse_line
from compsuite.provenance.reading import CHUNK_BYTES
from compsuite.provenance.writing import discard, opened, sync, sync_path
from compsuite.records import layout
from compsuite.records.fields import Record
from compsuite.records.record import MAX_COMMIT_BYTES, MAX_LINE_BYTES, Position, read_record


class Tail(NamedTuple):
    """The bytes of one file that follow the last authentic SEAL."""

    name: str
    """A ledger file, or a torn file that an earlier start staged and did not get to commit."""
    offset: int
    content: WriteResult

    @property
    def torn_name(self) -> str:
        return layout.TORN_PREFIX + self.content.sha256


def find_tails(folder: LogFolder, head: Position) -> list[Tail]:
    """Return what follows `head` in its day's file, and every file of a later day."""
    tails = []
    for day in folder.ledger_days():
        name, offset = layout.ledger_name(day), head.offset if day == head.day else 0
        if day > head.day and not folder.stat(name):
            name += ".gz"
        if day > head.day or (day == head.day and folder.size(name) > offset):
            digest, size = hashlib.sha256(), 0
            for chunk in _chunks(folder, name, offset):
                digest.update(chunk)
                size += len(chunk)
            tails.append(Tail(name, offset, WriteResult(digest.hexdigest(), size)))
    return tails


def staged_tail(folder: LogFolder, name: str, reads: list[Record]) -> Tail | None:
    """Return a torn file that an interrupted start has staged, if it is whole.

    That start may have cut the ledger already, and then this is the only copy.
    """
    reading = read_file(folder / name)
    reads.append(read_record(name, "recovery", *reading[:3]))
    tail = Tail(name, 0, WriteResult((reading.sha256 or b"").hex(), reading.size))
    return tail if tail.torn_name + layout.STAGED_SUFFIX == name else None


def is_torn_commit(folder: LogFolder, tail: Tail, head: Position, stopped: bool) -> bool:
    """Whether the tail is the start of one commit, as a crash leaves it.

    `stopped` says that the last run stopped cleanly, so the commit must begin with a RUN `start`. After a
    power loss, a block may be zeroed, and anything may follow that block.
    """
    if tail.content.size > MAX_COMMIT_BYTES:
        return False
    expected = first = line_start(head.hash)
    with _open(folder, tail.name, tail.offset) as file:
        while line := file.readline(MAX_LINE_BYTES):
            if b"\0" in line or not line.endswith(b"\n"):
                begun = line.partition(b"\0")[0][: len(expected)]
                return expected.startswith(begun) or (not stopped and len(line) < MAX_LINE_BYTES)
            record = parse_line(line)
            if not line.startswith(expected) or record.get("verb") in (None, "SEAL"):
                return False
            if stopped and expected == first and record.get("detail") != "start":
                return False
            expected = line_start(hashlib.sha256(line).hexdigest())
    return True


def set_aside(folder: LogFolder, tail: Tail) -> None:
    """Copy the tail to its torn file, and only then cut it off the ledger."""
    if tail.name.endswith(layout.STAGED_SUFFIX) or not folder.stat(tail.name):
        return
    path = folder / tail.name
    if folder.size(tail.name) > tail.offset:
        write_file(folder / tail.torn_name, _chunks(folder, tail.name, tail.offset))
    if tail.offset == 0:
        discard(path)
        sync_path(os.path.dirname(path))
    else:
        with opened(path) as fd:
            os.ftruncate(fd, tail.offset)
            sync(fd, path)


@contextlib.contextmanager
def _open(folder: LogFolder, name: str, offset: int) -> Iterator[IO[bytes]]:
    with folder.open_day(name) as file:
        file.seek(offset)
        yield file


def _chunks(folder: LogFolder, name: str, offset: int) -> Iterator[bytes]:
    with _open(folder, name, offset) as file:
        yield from iter(partial(file.read, CHUNK_BYTES), b"")
