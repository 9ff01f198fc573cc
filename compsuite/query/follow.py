"""`log --follow`: reading the audit logs while they are written."""

import time
from array import array
from collections.abc import Callable, Iterator

from compsuite.provenance.folder import LogFolder
from compsuite.query.events import audit_days, parse_event, read_events
from compsuite.query.folder import days_for
from compsuite.query.lines import LineReader, Notices
from compsuite.records import layout
from compsuite.records.fields import Event
from compsuite.records.times import seconds_of

# An event's line is appended after its commit is synced, and so later than its time.
LATE_LINE_SECONDS = 2.0


def follow_events(
    folder: LogFolder, since: str | None, until: str | None, notices: Notices, pause: Callable[[], None]
) -> Iterator[Event]:
    """The recorded events and then the new ones, until the period ends. `pause` waits between reads."""
    days = audit_days(folder, since, until)
    end = float("inf") if until is None else seconds_of(until) + LATE_LINE_SECONDS
    if time.time() > end:
        yield from read_events(folder, days, notices)
        return
    oldest_open = _oldest_open_day(folder)
    closed = [day for day in days if day < oldest_open]
    yield from read_events(folder, closed, notices)
    done = set(closed)
    followed: dict[str, _FollowedLog] = {}
    try:
        while True:
            # Both are found out before reading, so that no last line is missed.
            is_over, oldest_open = time.time() > end, _oldest_open_day(folder)
            for day in sorted({*days_for(folder, folder.audit_days(), since, None), *followed} - done):
                log = followed[day] = followed.get(day) or _FollowedLog(folder, day, notices)
                yield from log.new_events()
                if day < oldest_open:
                    followed.pop(day).close()
                    done.add(day)
            if is_over:
                return
            pause()
    finally:
        for log in followed.values():
            log.close()


def _oldest_open_day(folder: LogFolder) -> str:
    """The oldest day that may still get lines.

    A day is complete once the next has begun in the ledger too, so a stray audit log does not end it.
    """
    return min(folder.audit_days()[-1:] + folder.ledger_days()[-1:], default="")


class _FollowedLog:
    """One day's audit log. If it is replaced or rewritten, it is read again for lines not yet seen."""

    def __init__(self, folder: LogFolder, day: str, notices: Notices) -> None:
        self._folder = folder
        self._name = layout.audit_name(day)
        self._notices = notices
        self._identity = self._identify()
        self._lines = LineReader(folder, self._name, notices)
        # The hashes of the lines given, at eight bytes each. A set is ten times larger, so `_repeats` is
        # filled only when the file has to be read again.
        self._seen = array("q")
        self._repeats: set[int] = set()

    def new_events(self) -> Iterator[Event]:
        identity, rewritten = self._identify(), self._lines.was_rewritten()
        if not rewritten:
            # A file that was renamed or removed is still open, and may have had last lines added.
            yield from self._read()
        if identity is not None and (rewritten or identity != self._identity):
            self.close()
            self._identity, self._lines = identity, LineReader(self._folder, self._name, self._notices)
            self._repeats = set(self._seen)
            yield from self._read()

    def close(self) -> None:
        self._lines.close()

    def _identify(self) -> tuple[int, int] | None:
        """The file's device and inode, or None if it is gone."""
        found = self._folder.stat(self._name) or self._folder.stat(f"{self._name}.gz")
        return (found.st_dev, found.st_ino) if found else None

    def _read(self) -> Iterator[Event]:
        for line in self._lines:
            if (digest := hash(line)) not in self._repeats:
                self._seen.append(digest)
                if event := parse_event(line, self._lines):
                    yield event
