"""Opening a log folder for a query: which days it holds, and which of them a period needs."""

import datetime
import os
import re
from collections.abc import Collection, Iterator

from compsuite.errors import CannotWork
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.reader import Check, parse_line, read_commits
from compsuite.query.lines import LineReader, Notices
from compsuite.records import layout
from compsuite.records.fields import Record
from compsuite.records.record import Position
from compsuite.records.times import day_of

_EXPORT = "export.json"
_FAR_STEP = re.compile(rb"\S+ ERROR clock-stepped system ")


def open_folder(path: str) -> LogFolder:
    """The log folder at this path. Raises CannotWork unless it has a ledger or an audit log."""
    folder = LogFolder(path)
    if not os.path.isdir(path):
        raise CannotWork(f"{path}: there is no such folder. Give the log folder with --logs, or its config.")
    if os.path.islink(ledger := folder / layout.LEDGER_FOLDER):
        raise CannotWork(f"{ledger}: links in a log folder are never followed. Put the folder itself there.")
    if not folder.audit_days() and not folder.ledger_days():
        raise CannotWork(f"{path}: nothing is recorded here. Check the path, or run `compsuite scan` first.")
    return folder


def last_pruned_day(folder: LogFolder) -> str | None:
    """The last day that was pruned. Of the two base files of an interrupted prune, the newer counts."""
    return max(folder.base_days(), default=None)


def starts_at_the_beginning(folder: LogFolder) -> bool:
    """Whether the oldest day begins with the first commit ever. In the export of a period it may not."""
    day = folder.ledger_days()[0]
    commits = read_commits(folder, until=day, verbs=(), check=Check.NOTHING, skip_unreadable=True)
    return next((commit.end.commit == 1 for commit in commits), True)


def skim_day(folder: LogFolder, day: str, verbs: Collection[str]) -> Iterator[Record]:
    """One day's records of these verbs. Nothing is checked, so they may have any shape."""
    start = Position(day)
    reader = read_commits(
        folder, start=start, until=day, verbs=verbs, check=Check.NOTHING, skip_unreadable=True
    )
    return reader.records()


def recorded_host(folder: LogFolder) -> str | None:
    """The host name of the newest run."""
    for day in reversed(folder.ledger_days()):
        hosts = [run["host"] for run in skim_day(folder, day, ["RUN"]) if isinstance(run.get("host"), str)]
        if hosts:
            return str(hosts[-1])
    return None


def remark_if_export(folder: LogFolder, since: str | None, until: str | None, notices: Notices) -> None:
    """Say so if the folder is an export and the query reaches outside its period.

    Otherwise an empty answer could be taken to mean that nothing happened.
    """
    with LineReader(folder, _EXPORT, Notices.silent()) as lines:
        export = parse_line(next(iter(lines), b""))
    first, last = export.get("since"), export.get("until")
    if isinstance(first, str) and isinstance(last, str) and ((since or "") < first or (until or "9") > last):
        notices.remark(f"this is an export of {first} to {last}; it tells nothing of other times")


def days_for(folder: LogFolder, days: list[str], since: str | None, until: str | None) -> list[str]:
    """Those of `days` whose files can hold a commit of the period.

    A commit is never in a file older than itself, but after a clock step back it is in a newer one. That is
    the next day's, unless the step raised an Error; so `escalations.log` tells whether to open the rest.
    """
    days = [day for day in days if since is None or day >= day_of(since)]
    if until is None:
        return days
    near = [day for day in days if day <= _day_after(day_of(until))]
    return days if near != days and _may_have_stepped_far(folder) else near


def _day_after(day: str) -> str:
    date = datetime.date.fromisoformat(day)
    return day if date == datetime.date.max else str(date + datetime.timedelta(days=1))


def _may_have_stepped_far(folder: LogFolder) -> bool:
    """Whether `escalations.log` shows a clock step of more than a day, or cannot be read."""
    notices: list[str] = []
    with LineReader(folder, layout.ESCALATIONS, Notices(notices.append)) as lines:
        return any(map(_FAR_STEP.match, lines)) or bool(notices)
