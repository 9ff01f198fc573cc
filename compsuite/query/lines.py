"""The whole lines of one file in the log folder, compressed or not."""

import contextlib
import os
import zlib
from collections.abc import Iterator
from typing import IO

from compsuite.errors import describe
from compsuite.provenance.folder import LogFolder
from compsuite.query.notices import Notices
from compsuite.records.record import MAX_LINE_BYTES


class Lines(contextlib.ExitStack):
    """Each iteration goes on where the last one ended, so a file that grows can be read as it does."""

    def __init__(
        self, folder: LogFolder, name: str, notices: Notices, offset: int = 0, number: int = 0
    ) -> None:
        super().__init__()
        self.number = number
        """Of the line that came out last."""
        self.unfinished = False
        """Whether the file ended in part of a line, which was held back."""
        self._folder = folder
        self._name = name
        self._notices = notices
        self._packed = not folder.stat(name) and folder.stat(f"{name}.gz") is not None
        self._file: IO[bytes] | None = None
        self._offset = offset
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
            cause = describe(error) if isinstance(error, OSError) else str(error)
            self.damage(f"cannot be read from here on: {cause}", ahead=1)

    def damage(self, problem: str, ahead: int = 0) -> None:
        name = f"{self._name}.gz" if self._packed else self._name
        self._notices.damage(self._folder / name, self.number + ahead, problem)

    def was_rewritten(self) -> bool:
        """Whether the bytes read last are no longer where they were. A compressed day does not change."""
        if self._file is None or self._packed:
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
