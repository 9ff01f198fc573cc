"""The host's ledger as the replica gets it: the base file if there is one, and then each day's bytes.

Nothing else in the log folder is ever opened here. Damage is passed on as it is, because a replica must not
look better than the ledger that it comes from.
"""

import gzip
import hashlib
import os
import re
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

from compsuite.errors import CannotWork
from compsuite.provenance import read_file
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.search import SEAL
from compsuite.records import layout
from compsuite.records.record import Position
from compsuite.records.replica import Shipped, day_of_file
from compsuite.replica.objects import MAX_PART_BYTES, PART_BYTES, Part

MAX_SEAL_BYTES = 1024
_BROKEN_GZIP = gzip.BadGzipFile, EOFError, zlib.error
_BASE_HASH = re.compile(rb'"through":\{[^}]*"hash":"([0-9a-f]{64})"')
_SEAL_FIELDS = re.compile(rb'"ts":"([0-9-]{10}T[0-9:]{8}\.[0-9]{6}Z)".*"commit":([0-9]{1,15}),')


class LedgerExtent(NamedTuple):
    """What the daemon knows to be committed."""

    logs: str
    base: list[str]
    """The base file's name and hash, or empty."""
    days: list[str]
    head: Position


class PrunedBeforeShipped(Exception):
    """The commits that the replica needs next were pruned, while it was turned off."""


class LedgerSource:
    """Finds the bytes that follow what was shipped. Each method may raise OSError."""

    def __init__(self, extent: LedgerExtent) -> None:
        self._folder, self._head, self._days = LogFolder(extent.logs), extent.head, extent.days
        self._base, self._base_hash = extent.base or ("", "")
        self._base_file = os.path.basename(self._base)
        self._pruned_day = day_of_file(self._base_file)

    def next_part(self, shipped: Shipped) -> tuple[Part, Shipped] | None:
        """The next part and where it ends, or None if all is shipped. Raises PrunedBeforeShipped."""
        for file, offset in self._places(shipped):
            data = self._read(file, offset, PART_BYTES)
            if file != self._base_file and data:
                if len(data) == PART_BYTES and not _end_of_last_seal(data):
                    data = self._read(file, offset, MAX_PART_BYTES)
                # Bytes without a SEAL are damage. In the newest day, the daemon may yet set them aside.
                is_final = day_of_file(file) < self._head.day or len(data) == MAX_PART_BYTES
                data = data[: _end_of_last_seal(data) or (len(data) if is_final else 0)]
            if data:
                return Part(file, data), self._after(shipped, Part(file, data), offset)
        return None

    def end_if_own(self, shipped: Shipped, part: Part) -> Shipped | None:
        """Where a part that is in the replica ends, or None if this ledger does not go on with it.

        A part of a pruned day cannot be compared, and passes. The next day is chained to it, and is compared.
        """
        if part.file != self._base_file and day_of_file(part.file) <= self._pruned_day:
            return self._after(shipped, part, 0)
        for file, offset in self._places(shipped):
            if data := self._read(file, offset, len(part.data)):
                return self._after(shipped, part, offset) if Part(file, data) == part else None
        return None

    def can_fill_gap(self, shipped: Shipped) -> bool:
        """Whether the lines are back that were missing at their turn, as after a rotated day was rejoined."""
        if not shipped.gap_hash:
            return False
        follower = _start_of_follower(shipped.gap_hash)
        days = [day for day in sorted(self._days) if day >= shipped.gap_day][:2]
        return any(line.startswith(follower) for day in days for line in self._lines(layout.ledger_name(day)))

    def _lines(self, name: str) -> Iterator[bytes]:
        return self._folder.lines(self._folder.stored_name(name))

    def _places(self, shipped: Shipped) -> Iterator[tuple[str, int]]:
        """Each file that may have bytes after those that were shipped, with the offset of the first."""
        if self._base and shipped.file in ("", self._base_file):
            if not shipped.file and self._folder.stat(self._base):
                self._check_base()
            yield self._base_file, shipped.offset
        elif self._base and shipped.day <= self._pruned_day:
            found = _BASE_HASH.search(self._read(self._base_file, 0, MAX_SEAL_BYTES))
            if not found or found[1].decode() != shipped.hash:
                raise PrunedBeforeShipped
        elif shipped.file:
            yield shipped.file, self._find_end(shipped)
        for day in sorted(self._days):
            if max(shipped.day, self._pruned_day) < day <= self._head.day:
                yield os.path.basename(layout.ledger_name(day)), 0

    def _check_base(self) -> None:
        reading = read_file(self._folder / self._base)
        if reading.error or (reading.sha256 or b"").hex() != self._base_hash:
            problem = reading.error or "it is not as it was written. Run `compsuite repair`"
            raise CannotWork(f"{self._folder / self._base}: {problem}")

    def _find_end(self, shipped: Shipped) -> int:
        """Where the shipped bytes end in their file. They have moved if someone has changed earlier lines."""
        start = max(0, shipped.offset - MAX_SEAL_BYTES)
        before = self._read(shipped.file, start, shipped.offset - start)
        if _hash_of_last_line(before) == shipped.hash:
            return shipped.offset
        follower, offset, end = _start_of_follower(shipped.hash), 0, 0
        for line in self._lines(f"{layout.LEDGER_FOLDER}/{shipped.file}"):
            if line.startswith(follower):
                return offset
            offset += len(line)
            if (seal := _seal_of(line)) and seal[0] <= shipped.commit:
                end = offset
        # A day that ends in bytes without a SEAL was shipped up to its end.
        return offset if offset == shipped.offset and shipped.day < self._head.day else end

    def _read(self, file: str, offset: int, size: int) -> bytes:
        """Up to `size` committed bytes. A file that is gone has none, and a broken gzip ends at the break."""
        if file != self._base_file and day_of_file(file) == self._head.day:
            size = min(size, self._head.offset - offset)
        try:
            with self._folder.open_day(f"{layout.LEDGER_FOLDER}/{file}") as stream:
                return _read_from(stream, offset, size)
        except FileNotFoundError:
            return b""

    def _after(self, shipped: Shipped, part: Part, offset: int) -> Shipped:
        if shipped.hash and not part.data.startswith(_start_of_follower(shipped.hash)):
            shipped = shipped._replace(gap_day=shipped.day, gap_hash=shipped.hash)
        shipped = shipped._replace(file=part.file, offset=offset + len(part.data))
        if part.is_base:
            return shipped
        shipped = shipped._replace(hash=_hash_of_last_line(part.data))
        seal = _seal_of(_last_line(part.data))
        if seal and shipped.commit < seal[0] <= self._head.commit:
            return shipped._replace(commit=seal[0], ts=seal[1])
        return shipped


def _read_from(stream: IO[bytes], offset: int, size: int) -> bytes:
    chunks = []
    try:
        stream.seek(offset)
        while size > 0 and (chunk := stream.read1(size)):  # type: ignore[attr-defined]
            chunks.append(chunk)
            size -= len(chunk)
    except _BROKEN_GZIP:
        pass
    return b"".join(chunks)


def _end_of_last_seal(data: bytes) -> int:
    """The offset after the last whole SEAL line, or 0 if there is none."""
    mark = data.rfind(SEAL, 0, data.rfind(b"\n") + 1)
    return data.find(b"\n", mark) + 1 if mark >= 0 else 0


def _start_of_follower(line_hash: str) -> bytes:
    """How the line starts that is chained to the line with this hash."""
    return b'{"prev":"%b"' % line_hash.encode()


def _last_line(data: bytes) -> bytes:
    return data[data.rfind(b"\n", 0, -1) + 1 :]


def _hash_of_last_line(data: bytes) -> str:
    return hashlib.sha256(_last_line(data)).hexdigest()


def _seal_of(line: bytes) -> tuple[int, str] | None:
    """The commit's number and time, if the line looks like a SEAL."""
    found = _SEAL_FIELDS.search(line) if len(line) <= MAX_SEAL_BYTES and SEAL in line else None
    return (int(found[2]), found[1].decode()) if found else None
