"""Reading a file of the log folder line by line, and reporting the damage that a query meets."""

import contextlib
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
        self._may_be_incomplete = False
        self._damage: dict[str, list[str]] = {}

    @classmethod
    def silent(cls) -> "Notices":
        """Return notices that print nothing.

        They are for lines that are read again later, or that the answer does not depend on.
        """
        return cls(lambda message: None)

    @property
    def has_damage(self) -> bool:
        return bool(self._damage)

    def damage(self, file: str, line: int | None, problem: str) -> None:
        """Report damage that may cost the answer something, in a line or in a file as a whole."""
        self._may_be_incomplete = True
        self._report(file, line, problem)

    def replaced_by_ledger(self, log: str, line: int, problem: str) -> None:
        """Report damage to an audit log whose events were taken from the ledger instead."""
        self._report(log, line, f"{problem}. The ledger answers instead; `compsuite repair` restores the log")

    def _report(self, file: str, line: int | None, problem: str) -> None:
        """Print a message once. The number of messages for each file is limited."""
        message = f"{file}: {problem}" if line is None else f"{file}:{line}: {problem}"
        messages = self._damage.setdefault(file, [])
        if message not in messages and len(messages) <= MAX_MESSAGES_PER_FILE:
            messages.append(message)
            self.remark(
                message if len(messages) <= MAX_MESSAGES_PER_FILE else f"{file}: further damage is not listed"
            )

    def fail_if_damaged(self) -> None:
        """Raise CannotWork if any damage was reported."""
        if self._may_be_incomplete:
            raise CannotWork(
                "The answer may be incomplete, as the log folder is damaged. Run `compsuite verify` on it."
            )
        if self._damage:
            raise CannotWork(
                "An audit log is damaged, so the answer was taken from the ledger. Run `compsuite repair"
                " --reason TEXT` to write the log again."
            )


class LineReader(contextlib.ExitStack):
    """Iterates over the whole lines of one file in the log folder, compressed or not, and reports damage.

    An unfinished last line is left out. For commits, use `provenance.reader.read_commits`.
    """

    def __init__(self, folder: LogFolder, name: str, notices: Notices) -> None:
        super().__init__()
        self.number = 0
        """The number of the line that was given last."""
        self._folder = folder
        self._name = name
        self._notices = notices
        self._stored_name = folder.stored_name(name)

    def __iter__(self) -> Iterator[bytes]:
        try:
            yield from self._read(self.enter_context(self._folder.open_day(self._name)))
        except (OSError, EOFError, zlib.error) as error:
            self._report(describe_read_error(error))

    def _report(self, problem: str) -> None:
        """Report a problem in the line after the one that was given last."""
        self._notices.damage(self._folder / self._stored_name, self.number + 1, problem)

    def _read(self, file: IO[bytes]) -> Iterator[bytes]:
        is_overlong = False
        while True:
            line = file.readline(MAX_LINE_BYTES)
            whole = line.endswith(b"\n")
            if not whole and len(line) < MAX_LINE_BYTES:
                return
            if not whole and not is_overlong:
                self._report("the line is longer than 1 MiB")
            self.number += whole
            if whole and not is_overlong:
                yield line
            is_overlong = not whole
