"""Ties the parts together for one audit log: reads it, and gives an event its actors."""

import math
from collections.abc import Callable

from compsuite.attribution.ancestry import Ancestry
from compsuite.attribution.audit_log import AuditdLog
from compsuite.attribution.calls import NAME_CHANGES, Effect
from compsuite.attribution.changes import ChangeReader, FileChange, WatcherView
from compsuite.attribution.evidence import TOGETHER_MS, Evidence
from compsuite.attribution.history import CallHistory
from compsuite.attribution.losses import LossMonitor
from compsuite.attribution.matching import ChangeMatcher
from compsuite.attribution.names import NOTICE_DELAY_MS, SKEW_MS
from compsuite.attribution.parser import AuditParser
from compsuite.attribution.processes import ActorMaker
from compsuite.records.entry import SAVE_SECONDS
from compsuite.records.events import Equivalent, add_fields
from compsuite.records.fields import Event, Record
from compsuite.state.state import State

# A line is expected in the log within this time of its call.
LATE_MS = 500
# While no event waits, the log is read this often, so that no rotation outruns it.
IDLE_READ_SECONDS = 1.0
# The reads of the log are recorded at the first interval while they give events actors, and else at the
# second.
RECORD_SECONDS, IDLE_RECORD_SECONDS = 10.0, 600.0


class Attributor:
    """Attributes changes from one audit log."""

    def __init__(
        self,
        path: str,
        state: State,
        paths: WatcherView,
        record: Callable[[Record], None],
        report_loss: Callable[[str, str], None],
    ) -> None:
        self.changes = changes = ChangeReader(state, paths)
        self._history = history = CallHistory()
        ancestry = Ancestry()
        self._parser = AuditParser(history, ancestry.note_fork)
        self.log = AuditdLog(path, self._parser, history, record, changes.last_run_ms / 1000 - SAVE_SECONDS)
        self.matcher = ChangeMatcher(history, changes.started_ms, changes.last_run_ms)
        self.losses = LossMonitor(self.log, state.coverage, record, report_loss)
        self.is_catching_up = True
        """Whether it is still reading what was logged before the start."""
        self._actors = ActorMaker(ancestry)
        self._last_start_ms = None if path in state.coverage.unattributed else state.coverage.audit_log_start
        """The time of the first line in the file that the last run was reading. None if it read no file."""
        self._logged_since_ms = 0
        """The calls between the last run and this time are no longer in the log."""
        self._read_at = self._recorded_at = -math.inf
        self._has_served = True

    def step(self, now: float, is_awaited: bool) -> None:
        """Read the log if an event waits for it, or if that is due."""
        if is_awaited or self.log.is_behind or now >= self._read_at + IDLE_READ_SECONDS:
            self._read_at = now
            self.log.read()
            self._history.expire(now)
        if self.is_catching_up and not self.log.is_behind:
            self.is_catching_up = False
            if self._last_start_ms is None or 0 < self._last_start_ms < self.log.oldest_ms:
                self._logged_since_ms = self.log.oldest_ms
        if not self.is_catching_up and now >= self._recorded_at + (
            RECORD_SECONDS if self._has_served else IDLE_RECORD_SECONDS
        ):
            self._recorded_at, self._has_served = now, False
            self.log.record_reads()

    def final_evidence(self, change: FileChange, now_ms: int) -> Evidence | None:
        """The evidence for a change, if it explains it and no more is expected. Otherwise None."""
        latest_ms = change.latest_ms
        if self._parser.latest_ms <= latest_ms + SKEW_MS and (
            now_ms < latest_ms + LATE_MS or self.log.is_behind
        ):
            return None
        found = self.matcher.evidence(change)
        is_final = found.is_explained and not self._parser.has_unfinished_call(
            found.begins_ms, latest_ms + SKEW_MS
        )
        return found if is_final else None

    def best_evidence(self, change: FileChange, is_unchanged: bool) -> Evidence:
        """The evidence that there is, when the event can wait no longer.

        If the path `is_unchanged` since, no call can have changed it later. So then a call also counts that
        is stamped a little late, as happens when the log's clock is not the file system's.
        """
        found = self.matcher.evidence(change)
        if is_unchanged and not found.is_explained:
            late = self.matcher.evidence(change, LATE_MS)
            if late.is_explained and not self._may_have_idle_open(change, late):
                return late
        return found

    def _may_have_idle_open(self, change: FileChange, late: Evidence) -> bool:
        """Whether an open with a late stamp may really have come after the change, and written nothing.

        That leaves no trace in the file. It is ruled out only if the kernel would have given notice of it.
        """
        if change.is_live and not self.changes.was_closed_unchanged(change.path):
            return False
        return any(it.effect is Effect.OPEN and it.ms > change.latest_ms + TOGETHER_MS for it in late.named)

    def attribute(
        self,
        change: FileChange,
        found: Evidence,
        is_unchanged: bool,
        equivalent: Equivalent | None,
        now: float,
    ) -> None:
        """Give the change's event its actors, and likewise the event that it amounts to."""
        if found.named:
            if is_unchanged:
                self._doubt_calls_just_after(change, found)
            self._put_actors(change.event, change, found)
            if equivalent is not None:
                authors = self.matcher.authors(change, found, equivalent.created_as is not None)
                self._put_actors(equivalent.event, change, authors)
            self.losses.note_logged(change)
            self._has_served = True
        elif self._must_be_logged(change):
            after_ms = max(found.after_ms, min(change.since_ms, change.latest_ms) - NOTICE_DELAY_MS)
            if not (found.doubted or self.matcher.tracer.mentions(change, after_ms)):
                self.losses.note_unlogged(change, now, lambda: self.matcher.tracer.mentions(change, after_ms))
        self.matcher.conclude(change, found)

    def _doubt_calls_just_after(self, change: FileChange, found: Evidence) -> None:
        """Put in doubt the calls that are stamped just after the file's last change.

        They may still have had a part in it.
        """
        if change.new is not None and (latest_ms := change.latest_ms) < change.found_ms:
            for touch in self._history.of_file(change.new.file):
                if (
                    latest_ms + SKEW_MS < touch.ms <= latest_ms + TOGETHER_MS
                    and touch.effect not in NAME_CHANGES
                ):
                    found.doubted.append(touch)

    def _put_actors(self, event: Event, change: FileChange, found: Evidence) -> None:
        actors, is_complete = self._actors.actors(found.named, found.doubted)
        if not actors:
            return
        fields: Event = {"actors": actors}
        if not (is_complete and found.is_explained) or self._may_lack_calls(change, found.begins_ms):
            fields["actors_incomplete"] = True
        add_fields(event, fields)

    def _may_lack_calls(self, change: FileChange, after_ms: int) -> bool:
        until_ms = change.latest_ms + SKEW_MS
        return (
            self._history.has_gap(after_ms, until_ms)
            or (after_ms < self._logged_since_ms and change.event["source"] == "startup")
            or (self.log.is_behind and self._parser.latest_ms <= until_ms)
            or self._parser.has_unfinished_call(after_ms, until_ms)
        )

    def _must_be_logged(self, change: FileChange) -> bool:
        """Whether the kernel would have logged a call for the change, had the rules been loaded."""
        event = change.event
        if change.volume.is_remote or (event["source"] == "startup" and self._last_start_ms is None):
            return False
        if "transient" in event:
            return event["type"] == "file" and change.folder is not None and change.folder.file is not None
        if (
            change.old is None
            or change.new is None
            or change.old.file != change.new.file
            or "changed" not in event
        ):
            return True
        if {"mode", "owner"}.intersection(event["changed"]):
            return True
        # The writer may have opened the file before the log begins.
        is_reopened = change.is_live or not self._parser.has_seen_our_key
        return "content" in event["changed"] and "growing" not in event and is_reopened
