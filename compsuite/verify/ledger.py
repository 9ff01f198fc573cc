"""The ledger as a stream of commits, across its days."""

from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import BinaryIO

from compsuite.verify import names
from compsuite.verify.commits import COMMIT_BYTES, Batch, Commit
from compsuite.verify.folder import CHUNK_BYTES, GZIP_ERRORS, Folder, Unusable, describe
from compsuite.verify.records import seconds
from compsuite.verify.report import Criterion
from compsuite.verify.signers import Signers
from compsuite.verify.workers import examined

DAY_SECONDS = 86_400
_SEAL = b'"verb":"SEAL"'

Progress = Callable[[int, int], None]
"""Told how many bytes of the ledger's files have been read, and of how many."""


class Ledger:
    """Reads as far as the ledger goes, and can be asked again for what a live writer has added since."""

    def __init__(
        self,
        folder: Folder,
        signers: Signers,
        *,
        after: str,
        loose_day: str | None,
        progress: Progress | None,
    ) -> None:
        """Days up to `after` are left out. `loose_day` need not follow on if the day before is damaged."""
        self._folder, self._signers, self._progress = folder, signers, progress
        self._after, self._loose_day = after, loose_day
        self.days: list[str] = []
        self.tail: Commit | None = None
        """What follows the last SEAL. It is read anew each time, since it may have been completed."""
        # Where the last batch ended. The first line's `prev` is judged later, when the prunes are known.
        self._day, self._offset, self._line = "", 0, 0
        self._prev: str | None = None
        self._sealed = False
        self._file = ""
        self._unreadable: str | None = None

    def commits(self) -> Iterator[Commit]:
        days = [day for day in self._folder.ledger_days() if day > self._after and day >= self._day]
        sizes = [self._size(day) for day in days]
        done, total = 0, sum(sizes)
        for day, size in zip(days, sizes, strict=True):
            if day != self._day:
                self._enter(day)
            for commit in self._read_day(newest=day == days[-1]):
                yield commit
                if self._progress:
                    self._progress(done + min(self._offset, size), total)
            done += size

    def _size(self, day: str) -> int:
        name = names.ledger_name(day)
        status = self._folder.stat(name) or self._folder.stat(f"{name}.gz")
        return status.st_size if status else 0

    def _enter(self, day: str) -> None:
        if day == self._loose_day:
            today, last = (seconds(f"{each}T00:00:00.000000Z") or 0 for each in (day, self._day))
            if not self._sealed or today - last != DAY_SECONDS:
                self._prev = None
        self._day, self._offset, self._line = day, 0, 0
        self.days.append(day)

    def _read_day(self, *, newest: bool) -> Iterator[Commit]:
        self.tail = None
        for batch, commit in examined(self._batches()):
            commit.data, commit.last_hash = batch.data, _last_hash(batch.data)
            self._signers.check(commit)
            if self.tail:
                yield self._accept(self.tail)
            self.tail = None if commit.seal else commit
            if commit.seal:
                yield self._accept(commit)
        if self._unreadable or not (self._line or self.tail):
            self.tail = self.tail or Commit(self._file, self._day, self._line + 1, self._line)
        if self.tail and self._unreadable:
            self.tail.fault(Criterion.CHAIN, self.tail.last_line + 1, "ledger lines", self._unreadable)
        if self.tail and not newest:
            commit, self.tail = self.tail, None
            yield self._accept(commit)

    def _accept(self, commit: Commit) -> Commit:
        if not commit.seal and not commit.faults:
            found = "none" if commit.data else "an empty file"
            commit.fault(Criterion.SIGNATURES, max(commit.last_line, 1), "a SEAL to end these lines", found)
        self._offset = commit.end
        self._line, self._prev, self._sealed = commit.last_line, commit.last_hash or self._prev, commit.signed
        return commit

    def _batches(self) -> Iterator[Batch]:
        line, prev = self._line + 1, self._prev
        self._file, self._unreadable = names.ledger_name(self._day), None
        try:
            self._file, stream = self._folder.open_log(self._file)
            with stream:
                stream.seek(self._offset)
                for data, end in _cut(stream):
                    yield Batch(self._file, self._day, line, prev, data, end)
                    line, prev = line + _count_lines(data), _last_hash(data)
        except (Unusable, *GZIP_ERRORS) as error:
            self._unreadable = describe(error)


def _cut(stream: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Cuts after each SEAL, and after too many bytes without one. Yields the bytes and where they end."""
    held, searched = bytearray(), 0
    while chunk := stream.read(CHUNK_BYTES):
        held += chunk
        while (mark := held.find(_SEAL, searched)) >= 0 and (end := held.find(b"\n", mark) + 1):
            yield bytes(memoryview(held)[:end]), stream.tell() - len(held) + end
            del held[:end]
            searched = 0
        searched = mark if mark >= 0 else max(0, len(held) - len(_SEAL))
        if len(held) > COMMIT_BYTES:
            # The last line is read to its end, but not kept: it may be of any length.
            while chunk and not chunk.endswith(b"\n"):
                chunk = stream.readline(CHUNK_BYTES)
            held += b"" if held.endswith(b"\n") else b"\n"
            yield bytes(held), stream.tell()
            held, searched = bytearray(), 0
    if held:
        yield bytes(held), stream.tell()


def _count_lines(data: bytes) -> int:
    """`replace` searches with memchr, and so is several times as fast as `count`."""
    return len(data) - len(data.replace(b"\n", b""))


def _last_hash(data: bytes) -> str:
    return sha256(memoryview(data)[data.rfind(b"\n", 0, -1) + 1 :]).hexdigest()
