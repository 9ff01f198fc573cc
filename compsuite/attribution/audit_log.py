"""Follows auditd's log file across its rotations, and makes the READ records of what it has read."""

import contextlib
import hashlib
import os
import re
import stat
import time
from collections.abc import Callable
from typing import NamedTuple

from compsuite.attribution.history import CallHistory
from compsuite.attribution.parser import AuditParser
from compsuite.errors import describe
from compsuite.provenance import read_file
from compsuite.provenance.reading import NOT_REGULAR
from compsuite.records.fields import Record
from compsuite.records.record import read_record

# One call of `read` parses no more than this, so that the loop goes on meanwhile.
MAX_READ_BYTES = 2 << 20
# A start reads no further back than this, and a reader that falls further behind skips ahead.
MAX_BACKLOG_BYTES = 64 << 20
# Each read begins with this much of the last. If that differs, the file was emptied and has grown again.
OVERLAP_BYTES = 1024
_FIRST_TIME = re.compile(rb"msg=audit\((\d{1,12})\.(\d{3}):")


class _LogFile(NamedTuple):
    """The log, or one of its rotated files."""

    path: str
    inode: int
    size: int
    mtime: float


class AuditdLog:
    """Gives the parser each byte of the log once.

    Consecutive reads of one file share a READ record, which has the hash of the range that they covered.
    """

    def __init__(
        self,
        path: str,
        parser: AuditParser,
        history: CallHistory,
        record: Callable[[Record], None],
        since: float,
    ) -> None:
        """The rotated files that were written after the Unix time `since` are read first."""
        self.path = path
        self.problem: str | None = None
        """Why the log cannot be read."""
        self.is_behind = True
        """Whether there was more to read when `read` last returned."""
        self.first_ms = 0
        """The time of the first line that was read of the present file, or 0."""
        self.oldest_ms = 0
        """The same for the first file that was read."""
        self._parser = parser
        self._history = history
        self._record = record
        self._since = since
        self._file: _LogFile | None = None
        """The file that is being followed, as it was when it was last read."""
        self._offset = self._recorded_offset = 0
        self._last_bytes = b""
        self._digest = hashlib.sha256()
        self._needs_record = False

    def read(self) -> None:
        """Read what is new, or as much of it as one call may."""
        problem = None
        try:
            newest = [_describe(self.path)]
        except OSError as error:
            # It may be in the midst of a rotation, which leaves lines to be read under another name.
            newest, problem = [], describe(error)
        self.is_behind = False
        if newest != [self._file] or self._offset < newest[0].size:
            problem = self._read_files(self._unread_files(newest)) or problem
        self.problem = problem

    def record_reads(self) -> None:
        """Record what was read since the last record, if anything."""
        if self._file is not None and self._needs_record:
            size, digest = self._offset - self._recorded_offset, self._digest.digest()
            self._record(
                read_record(self._file.path, "attribution", digest, size, None, self._recorded_offset)
            )
        self._recorded_offset, self._digest, self._needs_record = self._offset, hashlib.sha256(), False

    def _unread_files(self, newest: list[_LogFile]) -> list[_LogFile]:
        """The files from the one that is being followed up to the `newest`, if there is one."""
        file = self._file
        if file is not None and newest and newest[0].inode == file.inode:
            return newest
        files = self._rotated_files()
        if file is None:
            return [it for it in files if it.mtime >= self._since] + newest if newest else []
        for at, rotated in enumerate(files):
            if rotated.inode == file.inode:
                return files[at:] + newest
        if newest:
            self._note_lost_end(file)
        return [it for it in files if it.mtime > file.mtime] + newest if newest else []

    def _rotated_files(self) -> list[_LogFile]:
        """The files `NAME.1`, `NAME.2` and so on, the oldest first."""
        folder, name = os.path.split(self.path)
        files = []
        with contextlib.suppress(OSError):
            for other in os.listdir(folder):
                if found := re.fullmatch(rf"{re.escape(name)}\.([0-9]{{1,4}})", other):
                    with contextlib.suppress(OSError):
                        files.append((-int(found[1]), _describe(os.path.join(folder, other))))
        return [file for _, file in sorted(files)]

    def _read_files(self, files: list[_LogFile]) -> str | None:
        """Read on in these files, and return the cause if that fails."""
        if files and (self._file is None or files[0].inode != self._file.inode):
            self._begin(files[0], 0)
        if (backlog := sum(file.size for file in files) - self._offset) > MAX_BACKLOG_BYTES:
            self._skip(files, backlog - MAX_BACKLOG_BYTES // 2)
        room = MAX_READ_BYTES
        for file in files:
            assert self._file is not None
            if file.inode != self._file.inode:
                self._begin(file, 0)
            elif file.path != self._file.path:
                self.record_reads()
            if file != self._file or self._offset < file.size:
                limit = max(0, min(room, file.size - self._offset))
                if problem := self._read_from(file, limit):
                    return problem
                room -= limit
            if self._offset < file.size:
                self.is_behind = True
                break
        return None

    def _skip(self, files: list[_LogFile], count: int) -> None:
        """Pass over so many bytes, and take the files that they fill off the list."""
        count += self._offset
        while count >= files[0].size:
            count -= files.pop(0).size
        if self.oldest_ms:
            self._history.note_gap(time.time_ns() // 1_000_000)
        self._begin(files[0], count)

    def _begin(self, file: _LogFile, offset: int) -> None:
        self.record_reads()
        self._parser.end_file()
        # No file has the size -1. So even an empty file is opened, which shows whether it can be read.
        self._file = file._replace(size=-1)
        self._offset = self._recorded_offset = offset
        self._last_bytes, self.first_ms = b"", 0

    def _read_from(self, file: _LogFile, limit: int) -> str | None:
        """Read so many bytes, unless the file was rotated a moment ago. Return the cause if that fails."""
        assert self._file is not None
        overlap, chunks = len(self._last_bytes), list[bytes]()
        reading = read_file(
            file.path,
            chunks.append,
            offset=self._offset - overlap,
            limit=overlap + limit,
            follow_links=True,
            inspect=lambda fd, found: found.st_ino == file.inode,
        )
        if reading.after is None:
            if reading.error != self.problem:
                self._record(read_record(file.path, "attribution", None, 0, reading.error))
            return reading.error
        if reading.after.st_ino != file.inode:
            return None
        if not (data := b"".join(chunks)).startswith(self._last_bytes):
            self._note_lost_end(self._file)
            self._begin(file, 0)
            return None
        self._needs_record |= len(data) > overlap or self._file.size < 0
        self._file, self._last_bytes = file, data[-OVERLAP_BYTES:]
        self._take(data[overlap:])
        return None

    def _take(self, data: bytes) -> None:
        if not self.first_ms and (found := _FIRST_TIME.search(data)):
            self.first_ms = int(found[1] + found[2])
            self.oldest_ms = self.oldest_ms or self.first_ms
        self._digest.update(data)
        self._offset += len(data)
        self._parser.feed(data)

    def _note_lost_end(self, file: _LogFile) -> None:
        """The file was removed or emptied, and may have had lines after those that were read."""
        self._history.note_gap(int(file.mtime * 1000) + 1)


def _describe(path: str) -> _LogFile:
    found = os.stat(path)
    if not stat.S_ISREG(found.st_mode):
        raise OSError(0, NOT_REGULAR)
    return _LogFile(path, found.st_ino, found.st_size, found.st_mtime)
