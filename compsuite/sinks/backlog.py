"""One sink's undelivered Errors: the oldest in memory, and the rest read back from the ledger in turn."""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from compsuite.jobs import SubprocessJob
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.reader import TRUST_FIRST_LINE, read_commits
from compsuite.records.events import Event
from compsuite.records.lines import audit_fields, escalated
from compsuite.records.record import Commit, Position
from compsuite.state.sinks import QueuePosition

MAX_HELD_ERRORS = 2000
# Errors that lie far apart are sent as they are found, not after a search of the whole ledger.
ENOUGH_READ_BYTES = 64 << 20


class PendingError(NamedTuple):
    event: Event
    place: QueuePosition

    @property
    def after(self) -> QueuePosition:
        return self.place._replace(skip=self.place.skip + 1)


class BacklogPage(NamedTuple):
    errors: list[PendingError]
    lost: int
    """How many of those sought are not in the ledger any more."""


def errors_in(commit: Commit) -> list[PendingError]:
    start = QueuePosition.start_of(commit)
    records = enumerate(escalated(commit.records))
    return [PendingError(audit_fields(record, commit.ts), start._replace(skip=at)) for at, record in records]


class Backlog:
    def __init__(self, logs: str, trusted: list[str], count: int, start: QueuePosition) -> None:
        self.held: deque[PendingError] = deque()
        self.job: SubprocessJob[BacklogPage] | None = None
        self._where = logs, trusted
        self._unread = count
        self._unread_start = start

    def __len__(self) -> int:
        return len(self.held) + self._unread

    def add(self, errors: list[PendingError]) -> None:
        room = 0 if self._unread else MAX_HELD_ERRORS - len(self.held)
        self.held += errors[:room]
        if rest := errors[room:]:
            if not self._unread:
                self._unread_start = rest[0].place
            self._unread += len(rest)

    def remove(self, count: int) -> QueuePosition:
        """Drop the oldest, and return where the backlog now begins."""
        last = [self.held.popleft() for _ in range(count)][-1]
        if self.held:
            return self.held[0].place
        return self._unread_start if self._unread else last.after

    def read_on(self, last_commit: int) -> None:
        """Start the job that finds the next Errors, once none is held."""
        self.job = SubprocessJob(find_errors, *self._where, self._unread_start, self._unread, last_commit)

    def take(self, found: BacklogPage) -> None:
        self.held += found.errors
        self._unread -= len(found.errors) + found.lost
        if found.errors:
            self._unread_start = found.errors[-1].after


def find_errors(
    logs: str, trusted: list[str], start: QueuePosition, count: int, last_commit: int
) -> BacklogPage:
    """The first of the `count` Errors that should lie between `start` and the end of `last_commit`."""
    errors: list[PendingError] = []
    wanted, size = min(count, MAX_HELD_ERRORS), 0
    for commit in _commits_from(LogFolder(logs), trusted, start):
        if commit.end.commit > last_commit:
            break
        errors += errors_in(commit)[start.skip if commit.end.commit == start.commit else 0 :]
        size += commit.size
        if len(errors) >= wanted or (errors and size > ENOUGH_READ_BYTES):
            return BacklogPage(errors[:wanted], 0)
    return BacklogPage(errors, count - len(errors))


def _commits_from(folder: LogFolder, trusted: list[str], start: QueuePosition) -> Iterator[Commit]:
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
