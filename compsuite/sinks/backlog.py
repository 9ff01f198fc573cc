"""The backlog of one sink: its undelivered Errors.

Only the oldest are kept in memory. The rest are read back from the ledger, a page at a time.
"""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from compsuite.jobs import SubprocessJob
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.reader import TRUST_FIRST_LINE, read_commits
from compsuite.records.fields import Event
from compsuite.records.lines import audit_fields, escalated_records
from compsuite.records.record import Commit, Position
from compsuite.state.sinks import QueuePosition

MAX_ERRORS_IN_MEMORY = 2000
# A search stops after this much of the ledger if it has found any Error, so that those are sent meanwhile.
ENOUGH_READ_BYTES = 64 << 20


class PendingError(NamedTuple):
    """An undelivered Error, and its position in the ledger."""

    event: Event
    position: QueuePosition

    @property
    def next_position(self) -> QueuePosition:
        return self.position._replace(skip=self.position.skip + 1)


class BacklogPage(NamedTuple):
    """The next Errors of a backlog, as read from the ledger."""

    errors: list[PendingError]
    lost: int
    """How many of the backlog's Errors are not in the ledger any more."""


def errors_in(commit: Commit) -> list[PendingError]:
    """Return the Errors that a commit escalated."""
    start = QueuePosition.start_of(commit)
    records = enumerate(escalated_records(commit.records))
    return [PendingError(audit_fields(record, commit.ts), start._replace(skip=at)) for at, record in records]


class Backlog:
    """A queue of Errors. The first are `in_memory`, and of the rest only the number and the start are
    known."""

    def __init__(self, logs: str, trusted: list[str], count: int, start: QueuePosition) -> None:
        self.in_memory: deque[PendingError] = deque()
        self.job: SubprocessJob[BacklogPage] | None = None
        """The subprocess that is reading the next page, if one is running."""
        self._ledger = logs, trusted
        self._unread = count
        self._unread_start = start

    def __len__(self) -> int:
        return len(self.in_memory) + self._unread

    def add(self, errors: list[PendingError]) -> None:
        """Append newly committed Errors. They stay in memory only if there is room, and no older one is
        unread."""
        room = 0 if self._unread else MAX_ERRORS_IN_MEMORY - len(self.in_memory)
        self.in_memory += errors[:room]
        if rest := errors[room:]:
            if not self._unread:
                self._unread_start = rest[0].position
            self._unread += len(rest)

    def remove(self, count: int) -> QueuePosition:
        """Remove the `count` oldest Errors, and return the position at which the backlog now begins."""
        last = [self.in_memory.popleft() for _ in range(count)][-1]
        if self.in_memory:
            return self.in_memory[0].position
        return self._unread_start if self._unread else last.next_position

    def start_reading(self, last_commit: int) -> None:
        """Start the job that reads the next page from the ledger. Call it when no Error is left in memory."""
        self.job = SubprocessJob(find_errors, *self._ledger, self._unread_start, self._unread, last_commit)

    def add_page(self, found: BacklogPage) -> None:
        """Take in the result of that job."""
        self.in_memory += found.errors
        self._unread -= len(found.errors) + found.lost
        if found.errors:
            self._unread_start = found.errors[-1].next_position


def find_errors(
    logs: str, trusted: list[str], start: QueuePosition, count: int, last_commit: int
) -> BacklogPage:
    """Read the first page of the `count` Errors that should lie from `start` to the end of `last_commit`."""
    errors: list[PendingError] = []
    wanted, size = min(count, MAX_ERRORS_IN_MEMORY), 0
    for commit in _commits_from(LogFolder(logs), trusted, start):
        if commit.end.commit > last_commit:
            break
        errors += errors_in(commit)[start.skip if commit.end.commit == start.commit else 0 :]
        size += commit.size
        if len(errors) >= wanted or (errors and size > ENOUGH_READ_BYTES):
            return BacklogPage(errors[:wanted], 0)
    return BacklogPage(errors, count - len(errors))


def _commits_from(folder: LogFolder, trusted: list[str], start: QueuePosition) -> Iterator[Commit]:
    """Return the commits from that of `start` on, or from the beginning of its day if it is not found
    there."""

    def read(offset: int) -> Iterator[Commit]:
        # With a look back, the reader needs no hash of the line before. The SEAL still proves each commit.
        after = Position(start.day, offset, commit=start.commit - 1)
        return iter(read_commits(folder, trusted, start=after, look_back_bytes=TRUST_FIRST_LINE))

    commits = read(start.offset)
    first = next(commits, None)
    if first is not None and first.end.commit == start.commit:
        return itertools.chain([first], commits)
    # Someone has changed the file's length, so its commits are not where they were.
    return read(0)
