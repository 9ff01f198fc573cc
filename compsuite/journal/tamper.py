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

Stamp = tuple[int, int, int] | None


class TamperMonitor:
    """It sees any change of length, and edits near a file's end. Finding all others takes `verify`."""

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
        self._stamps: dict[str, Stamp] = {}
        self._folder_times: list[int] = []
        self._closed_days_due = 0.0
        journal.listeners.append(self._committed)

    def check(self, ts: str) -> None:
        """Call it only when no write is owed."""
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
        """A check of the whole file has found an edit."""
        self._report(name, None, "its content is not what the ledger says")

    def _committed(self, commit: Commit) -> None:
        live = layout.ESCALATIONS, layout.audit_name(commit.end.day), layout.ledger_name(commit.end.day)
        self._stamps = {name: self._stamp(name) for name in live}

    def _stamp(self, name: str) -> Stamp:
        found = self._folder.stat(name)
        return found and (found.st_ino, found.st_size, found.st_ctime_ns)

    def _has_changed(self, name: str) -> bool:
        before, self._stamps[name] = self._stamps.get(name, ()), self._stamp(name)
        return self._stamps[name] != before

    def _has_later_day(self) -> bool:
        """Left in place, it would have that day's commits put behind its bytes. An empty one does no harm."""
        later = (layout.ledger_name(d) for d in self._folder.ledger_days() if d > self._state.position.day)
        return any(self._folder.size(name) or self._folder.size(f"{name}.gz") for name in later)

    def _check_live(self, log: str) -> None:
        changed, stamp = self._has_changed(log), self._stamps[log]
        length = self._state.logs.lengths.get(log)
        size = stamp[1] if stamp else 0
        if stamp is None and length is not None and (changed or length):
            self._report(log, 0, "it is gone")
        elif size != (length or 0):
            self._report(log, size, f"it has {size} bytes where the ledger says {length or 0}")
        elif changed and size and self._ends_otherwise(log):
            self._report(log, size, "its last lines are not those that were written")
        else:
            return
        self._journal.open_lines.discard(log)
        if size and self._read(log, size - 1, 1) not in (b"\n", None):
            self._journal.open_lines.add(log)

    def _check_closed(self, log: str) -> None:
        found, length = self._folder.stat(log), self._state.logs.lengths[log]
        if found is None and length and not self._folder.stat(f"{log}.gz"):
            self._report(log, 0, "it is gone")
        elif found and found.st_size != length:
            self._report(log, found.st_size, f"it has {found.st_size} bytes where the ledger says {length}")

    def _ends_otherwise(self, log: str) -> bool:
        """A log that cannot be read has not been altered."""
        end = self._state.logs.lengths[log]
        recent = self._state.logs.recent
        appends = [a for a in recent if a.log == log and end - a.offset <= MAX_COMPARED_BYTES]
        start = appends[0].offset if appends else end
        data = self._read(log, start, end - start) if start < end else None
        return data is not None and any(
            hashlib.sha256(memoryview(data)[a.offset - start :][: a.size]).hexdigest() != a.sha256
            for a in appends
        )

    def _read(self, log: str, offset: int, size: int) -> bytes | None:
        data, reading = read_bytes(self._folder / log, offset=offset, limit=size)
        self._journal.add_ahead(read_record(log, "recovery", *reading[:3], offset))
        return None if reading.error else data

    def _report(self, log: str, size: int | None, what: str) -> None:
        reason = f"{what}. Run `compsuite verify`, and keep logrotate and editors away from the logs"
        source = "scan" if self._journal.has_started else "startup"
        state = {"log": log} if size is None else {"log": log, "length": size}
        self._recorder.add_ahead(
            self._recorder.draft("log-altered", self._folder / log, reason, source, state=state)
        )
