"""Reads the ledger's daily files as one stream of commits."""

from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import Any, BinaryIO

from compsuite.verify import layout
from compsuite.verify.commits import MAX_COMMIT_BYTES, ParsedCommit, RawCommit
from compsuite.verify.folder import CHUNK_BYTES, READ_ERRORS, UntrustedFolder, describe
from compsuite.verify.keys import TrustedKeys
from compsuite.verify.parallel import parse_commits
from compsuite.verify.records import unix_time
from compsuite.verify.report import Criterion

DAY_SECONDS = 86_400
_SEAL_MARK = b'"verb":"SEAL"'

ProgressCallback = Callable[[int, int], None]
"""Called with the number of bytes of the ledger's files that have been read, and their total size."""


class SignerCheck:
    """Decides for each commit in turn whether its signer is trusted, and whether it is authentic."""

    def __init__(self, keys: TrustedKeys) -> None:
        self.keys = keys
        self.has_other_signer = False
        """Whether a commit has a valid signature by a key that may not sign it."""
        self.last_authentic = 0

    def saved(self) -> list[Any]:
        """Plain data for `restore`."""
        return [self.has_other_signer, self.last_authentic, self.keys.current.hex() if self.keys.used else ""]

    def restore(self, saved: list[Any]) -> None:
        self.has_other_signer, self.last_authentic, last_signer = saved
        if last_signer:
            self.keys.check_signer(bytes.fromhex(last_signer))

    def check(self, commit: ParsedCommit) -> None:
        """Set the commit's `signed` and `is_authentic`, or add a failure to it."""
        if not commit.signer:
            return
        if objection := self.keys.check_signer(commit.signer):
            commit.fail(Criterion.SIGNATURES, commit.last_line, *objection)
            self.has_other_signer = True
        elif seal := commit.seal:
            commit.signed = True
            commit.is_authentic = (
                all(failure.line == commit.first_line for failure in commit.failures)
                and seal.get("records") == commit.last_line - commit.first_line
                and seal["commit"] > self.last_authentic
            )
            self.last_authentic = seal["commit"] if commit.is_authentic else self.last_authentic


def require_seal(commit: ParsedCommit) -> None:
    """Fail a commit that is final and has no SEAL."""
    if not commit.seal and not commit.failures:
        found = "none" if commit.data else "an empty file"
        commit.fail(Criterion.SIGNATURES, max(commit.last_line, 1), "a SEAL to end these lines", found)


class LedgerStream:
    """The ledger's commits in order, each with its hash chain, signature and signer checked."""

    def __init__(
        self,
        folder: UntrustedFolder,
        keys: TrustedKeys,
        *,
        after_day: str,
        resync_day: str | None,
        progress: ProgressCallback | None,
    ) -> None:
        """Days up to `after_day` are left out.

        `resync_day` is the first day of a period. If the day before it is missing or damaged, its first line
        need not link to the line before.
        """
        self._folder, self._progress = folder, progress
        self._after_day, self._resync_day = after_day, resync_day
        self.days: list[str] = []
        """The days that have been read."""
        self.tail: ParsedCommit | None = None
        """The lines after the last SEAL. They are read again each time, as they may have been completed."""
        self.signers = SignerCheck(keys)
        # These describe the end of the last commit that was yielded. `_prev` starts as None, because the
        # first line's link is checked later, when the prunes are known.
        self._day, self._offset, self._line = "", 0, 0
        self._prev: str | None = None
        self._was_signed = False
        self._file = ""
        self._read_error: str | None = None

    def commits(self) -> Iterator[ParsedCommit]:
        """The commits up to the ledger's present end. A further call yields those added since."""
        days = [day for day in self._folder.ledger_days() if day > self._after_day and day >= self._day]
        sizes = [self._file_size(day) for day in days]
        done, total = 0, sum(sizes)
        for day, size in zip(days, sizes, strict=True):
            if day != self._day:
                self._begin_day(day)
            for commit in self._read_day(is_newest=day == days[-1]):
                yield commit
                if self._progress:
                    self._progress(done + min(self._offset, size), total)
            done += size

    def _file_size(self, day: str) -> int:
        name = layout.ledger_name(day)
        status = self._folder.stat(name) or self._folder.stat(f"{name}.gz")
        return status.st_size if status else 0

    def _begin_day(self, day: str) -> None:
        if day == self._resync_day:
            start, last_start = (unix_time(f"{each}T00:00:00.000000Z") or 0 for each in (day, self._day))
            if not self._was_signed or start - last_start != DAY_SECONDS:
                self._prev = None
        self._day, self._offset, self._line = day, 0, 0
        self.days.append(day)

    def _read_day(self, *, is_newest: bool) -> Iterator[ParsedCommit]:
        """The rest of the current day. Lines without a SEAL fail, except at the end of the newest day."""
        self.tail = None
        for raw, commit in parse_commits(self._raw_commits()):
            commit.data, commit.last_hash = raw.data, last_line_hash(raw.data)
            self.signers.check(commit)
            if self.tail:
                yield self._advance_past(self.tail)
            self.tail = None if commit.seal else commit
            if commit.seal:
                yield self._advance_past(commit)
        # An unreadable or empty file is treated as a commit without lines.
        if self._read_error or not (self._line or self.tail):
            self.tail = self.tail or ParsedCommit(self._file, self._day, self._line + 1, self._line)
        if self.tail and self._read_error:
            self.tail.fail(Criterion.CHAIN, self.tail.last_line + 1, "ledger lines", self._read_error)
        if self.tail and not is_newest:
            commit, self.tail = self.tail, None
            yield self._advance_past(commit)

    def _advance_past(self, commit: ParsedCommit) -> ParsedCommit:
        """Treat a commit as final, so that it is not read again and must have its SEAL."""
        require_seal(commit)
        self._offset, self._line = commit.end_offset, commit.last_line
        self._prev, self._was_signed = commit.last_hash or self._prev, commit.signed
        return commit

    def _raw_commits(self) -> Iterator[RawCommit]:
        line, prev = self._line + 1, self._prev
        self._file, self._read_error = layout.ledger_name(self._day), None
        try:
            self._file, stream = self._folder.open_log(self._file)
            with stream:
                stream.seek(self._offset)
                for data, end_offset in split_after_seals(stream):
                    yield RawCommit(self._file, self._day, line, prev, data, end_offset)
                    line, prev = line + _count_lines(data), last_line_hash(data)
        except READ_ERRORS as error:
            self._read_error = describe(error)


def split_after_seals(stream: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Split a file after each SEAL line, or after too many bytes without one. Yields (bytes, end offset)."""
    buffer, searched = bytearray(), 0
    while chunk := stream.read(CHUNK_BYTES):
        buffer += chunk
        while (mark := buffer.find(_SEAL_MARK, searched)) >= 0 and (end := buffer.find(b"\n", mark) + 1):
            yield bytes(memoryview(buffer)[:end]), stream.tell() - len(buffer) + end
            del buffer[:end]
            searched = 0
        searched = mark if mark >= 0 else max(0, len(buffer) - len(_SEAL_MARK))
        if len(buffer) > MAX_COMMIT_BYTES:
            # The last line is read to its end, but not kept: it may be of any length.
            while chunk and not chunk.endswith(b"\n"):
                chunk = stream.readline(CHUNK_BYTES)
            buffer += b"" if buffer.endswith(b"\n") else b"\n"
            yield bytes(buffer), stream.tell()
            buffer, searched = bytearray(), 0
    if buffer:
        yield bytes(buffer), stream.tell()


def _count_lines(data: bytes) -> int:
    """The number of newlines. `replace` searches with memchr, and so is several times as fast as `count`."""
    return len(data) - len(data.replace(b"\n", b""))


def last_line_hash(data: bytes) -> str:
    return sha256(memoryview(data)[data.rfind(b"\n", 0, -1) + 1 :]).hexdigest()
