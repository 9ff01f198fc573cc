"""Reading a file of the log folder line by line, and reporting the damage that a query meets."""

import contextlib
import os
import zlib
from collections.abc import Callable, Iterator
from typing import IO

from compsuite.errors import CannotWork
from compsuite.provenance.folder import LogFolder, describe_read_error
from compsuite.records.record import MAX_LINE_BYTES

MAX_MESSAGES_PER_FILE = 10


class Notices:
    """Collects what a query says on standard error, beside its answer. `remark` prints one message.

    Damage does not end a query, since one bad line must not hide the good ones. It makes the query fail
    afterwards.
    """

    def __init__(self, remark: Callable[[str], None]) -> None:
        self.remark = remark
        self._damage: dict[str, list[str]] = {}

    @classmethod
    def silent(cls) -> "Notices":
        """Notices that print nothing, for lines that are read again later or that the answer does not rest
        on.
        """
        return cls(lambda message: None)

    def damage(self, file: str, line: int, problem: str) -> None:
        """Report a damaged line once. The number of messages for each file is limited."""
        message = f"{file}:{line}: {problem}"
        messages = self._damage.setdefault(file, [])
        if message not in messages and len(messages) <= MAX_MESSAGES_PER_FILE:
            messages.append(message)
            self.remark(
                message if len(messages) <= MAX_MESSAGES_PER_FILE else f"{file}: further damage is not listed"
            )

    def fail_if_damaged(self) -> None:
        """Raise CannotWork if any damage was reported."""
        if self._damage:
            raise CannotWork(
                "The answer may be incomplete, as the log folder is damaged. Run `compsuite verify` on it."
            )


class LineReader(contextlib.ExitStack):
    """Iterates over the whole lines of one file in the log folder, compressed or not, and reports damage.

    Each iteration goes on where the last one ended, so a growing file can be followed. For commits, use
    `provenance.reader.read_commits`.
    """

    def __init__(self, folder: LogFolder, name: str, notices: Notices) -> None:
        super().__init__()
        self.number = 0
        """The number of the line that was given last."""
        self.unfinished = False
        """Whether the file ended in part of a line, which was held back."""
        self._folder = folder
        self._name = name
        self._notices = notices
        self._stored_name = folder.stored_name(name)
        self._file: IO[bytes] | None = None
        self._offset = 0
        self._last = b""
        self._overlong = False
        self._failed = False

    def __iter__(self) -> Iterator[bytes]:
        if self._failed:
            return
        try:
            self._file = self._file or self.enter_context(self._folder.open_day(self._name))
            yield from self._read(self._file)
        except (OSError, EOFError, zlib.error) as error:
            self._failed = True
            self.damage(describe_read_error(error), ahead=1)

    def damage(self, problem: str, ahead: int = 0) -> None:
        """Report a problem in the line that was given last, or `ahead` lines after it."""
        self._notices.damage(self._folder / self._stored_name, self.number + ahead, problem)

    def was_rewritten(self) -> bool:
        """Whether the bytes read last are no longer where they were. A compressed day does not change."""
        if self._file is None or self._stored_name != self._name:
            return False
        return os.pread(self._file.fileno(), len(self._last), self._offset - len(self._last)) != self._last

    def _read(self, file: IO[bytes]) -> Iterator[bytes]:
        file.seek(self._offset)
        while True:
            line = file.readline(MAX_LINE_BYTES)
            whole = line.endswith(b"\n")
            if not whole and len(line) < MAX_LINE_BYTES:
                self.unfinished = bool(line)
                return
            self._offset += len(line)
            self._last = line
            if not whole and not self._overlong:
                self.damage("the line is longer than 1 MiB", ahead=1)
            self.number += whole
            if whole and not self._overlong:
                yield line
            self._overlong = not whole
