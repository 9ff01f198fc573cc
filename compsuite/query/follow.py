"""`log --follow`: reading the events while they are recorded."""

import time
from array import array
from collections.abc import Callable, Iterator

from compsuite.provenance.folder import LogFolder
from compsuite.query.audit_lines import AuditLines
from compsuite.query.events import parse_events, read_events
from compsuite.query.lines import Notices
from compsuite.records import layout
from compsuite.records.fields import Event
from compsuite.records.times import day_of, seconds_of

# A commit is written after its time is taken.
LATE_COMMIT_SECONDS = 2.0


def follow_events(
    folder: LogFolder, since: str | None, until: str | None, notices: Notices, pause: Callable[[], None]
) -> Iterator[Event]:
    """The recorded events and then the new ones, until the period ends. `pause` waits between reads."""
    end = float("inf") if until is None else seconds_of(until) + LATE_COMMIT_SECONDS
    if time.time() > end:
        yield from read_events(folder, since, until, notices)
        return
    lines, latest = AuditLines(folder, since, None, notices), since or ""
    # The hashes of the latest day's ids, at eight bytes each. A set is ten times larger, so `repeats` is
    # filled only when that day has to be read again.
    seen = array("q")
    repeats: set[int] = set()
    while True:
        # This is found out before reading, so that no last line is missed.
        is_over = time.time() > end
        if lines.was_rewritten():
            notices.damage(folder / layout.LEDGER_FOLDER, None, "it was cut or replaced, and is read again")
            lines, repeats = AuditLines(folder, latest, None, notices), set(seen)
        for event in parse_events(lines):
            if day_of(event["ts"]) > day_of(latest):
                del seen[:]
            latest = max(latest, event["ts"])
            if (digest := hash(event["id"])) not in repeats:
                seen.append(digest)
                yield event
        if is_over:
            return
        pause()
