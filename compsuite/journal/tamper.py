"""Noticing that someone else has changed the logs or the ledger, before anything more is written to them."""

import hashlib
import os
from collections.abc import Callable

from compsuite.journal.commit import Journal
from compsuite.journal.ledger_damage import LedgerInspector
from compsuite.journal.recorder import Recorder
from compsuite.provenance import read_bytes
from compsuite.provenance.folder import LogFolder
from compsuite.records import layout
from compsuite.records.record import Commit, read_record
from compsuite.state.state import State

MAX_COMPARED_BYTES = 4 << 20
CLOSED_DAYS_SECONDS = 60

FileStat = tuple[int, int, int] | None
"""A file's inode, size and ctime, or None if it is missing."""


class TamperMonitor:
    """Raises `log-altered`, and has the `LedgerInspector` look when a ledger file changes.

    It notices any change of a file's length, and edits near a file's end. Only `verify` finds all others.
    """

    def __init__(
        self,
        folder: LogFolder,
        state: State,
        journal: Journal,
        recorder: Recorder,
        inspector: LedgerInspector,
        clock: Callable[[], float],
    ) -> None:
        self._folder = folder
        self._state = state
        self._journal = journal
        self._recorder = recorder
        self._inspector = inspector
        self._clock = clock
        self._stats: dict[str, FileStat] = {}
        self._folder_times: list[int] = []
        self._closed_days_due = 0.0
        journal.listeners.append(self._on_commit)

    def check(self, ts: str) -> None:
        """Look for changes before a commit. Call it only when the last commit's writes are done."""
        self._folder.claim()
        head = self._state.position
        times = [os.stat(self._folder / name).st_mtime_ns for name in ("", layout.LEDGER_FOLDER)]
        names_changed = times != self._folder_times or self._clock() >= self._closed_days_due
        head_changed = head.commit and self._has_changed(layout.ledger_name(head.day))
        if self._journal.has_started and (head_changed or (names_changed and self._has_later_day())):
            self._inspector.inspect_again(ts)
        live = layout.ESCALATIONS, layout.audit_name(self._journal.day_for(ts))
        for log in live:
            self._check_live(log)
        if names_changed:
            self._folder_times, self._closed_days_due = times, self._clock() + CLOSED_DAYS_SECONDS
            self._inspector.inspect_closed_days()
            for log in [log for log in self._state.logs.lengths if log not in live]:
                self._check_closed(log)

    def report_content(self, name: str) -> None:
        """Raise `log-altered` for a file in which a check of its whole content has found an edit."""
        self._report(name, None, "its content is not what the ledger says")

    def report_rotated(self, name: str) -> None:
        """Raise `log-altered` for a rotated part of the ledger, which this start has put back."""
        self._report(name, None, "it was rotated out of the ledger, which has been put together again")

    def _on_commit(self, commit: Commit) -> None:
        live = layout.ESCALATIONS, layout.audit_name(commit.end.day), layout.ledger_name(commit.end.day)
        self._stats = {name: self._stat(name) for name in live}

    def _stat(self, name: str) -> FileStat:
        found = self._folder.stat(name)
        return found and (found.st_ino, found.st_size, found.st_ctime_ns)

    def _has_changed(self, name: str) -> bool:
        before, self._stats[name] = self._stats.get(name, ()), self._stat(name)
        return self._stats[name] != before

    def _has_later_day(self) -> bool:
        """Whether someone has put a ledger file of a later day here, with anything in it.

        Left in place, that day's commits would be appended to the foreign bytes.
        """
        later = (layout.ledger_name(d) for d in self._folder.ledger_days() if d > self._state.position.day)
        return any(self._folder.size(name) or self._folder.size(f"{name}.gz") for name in later)

    def _check_live(self, log: str) -> None:
        """Check a log that is still being appended to."""
        changed, found_stat = self._has_changed(log), self._stats[log]
        length = self._state.logs.lengths.get(log)
        size = found_stat[1] if found_stat else 0
        if found_stat is None and length is not None and (changed or length):
            self._report(log, 0, "it is gone")
        elif size != (length or 0):
            self._report(log, size, f"it has {size} bytes where the ledger says {length or 0}")
        elif changed and size and self._end_is_edited(log):
            self._report(log, size, "its last lines are not those that were written")
        else:
            return
        self._journal.unterminated_logs.discard(log)
        if size and self._read(log, size - 1, 1) not in (b"\n", None):
            self._journal.unterminated_logs.add(log)

    def _check_closed(self, log: str) -> None:
        """Check the length of an earlier day's audit log."""
        found, length = self._folder.stat(log), self._state.logs.lengths[log]
        if found is None and length and not self._folder.stat(f"{log}.gz"):
            self._report(log, 0, "it is gone")
        elif found and found.st_size != length:
            self._report(log, found.st_size, f"it has {found.st_size} bytes where the ledger says {length}")

    def _end_is_edited(self, log: str) -> bool:
        """Whether the log's last appends lack their recorded hashes. An unreadable log counts as intact."""
        end = self._state.logs.lengths[log]
        recent = self._state.logs.recent_appends
        appends = [a for a in recent if a.log == log and end - a.offset <= MAX_COMPARED_BYTES]
        start = appends[0].offset if appends else end
        data = self._read(log, start, end - start) if start < end else None
        return data is not None and any(
            hashlib.sha256(memoryview(data)[a.offset - start :][: a.size]).hexdigest() != a.sha256
            for a in appends
        )

    def _read(self, log: str, offset: int, size: int) -> bytes | None:
        data, reading = read_bytes(self._folder / log, offset=offset, limit=size)
        self._journal.add_urgent(read_record(log, "recovery", *reading[:3], offset))
        return None if reading.error else data

    def _report(self, log: str, size: int | None, what: str) -> None:
        reason = f"{what}. Run `compsuite verify`, and keep logrotate and editors away from the logs"
        state = {"log": log} if size is None else {"log": log, "length": size}
        self._recorder.urgent_event("log-altered", self._folder / log, reason, state=state)
