"""The report's period, and its gaps: the times for which the ledger does not show that all roots were
watched.
"""

import re
from typing import NamedTuple

from compsuite.records.fields import Event
from compsuite.records.record import Commit
from compsuite.records.times import now, seconds_of
from compsuite.state.state import State
from compsuite.verify import Report

MAX_ADDED_GAPS = 1000
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", re.ASCII)


class UnwatchedSpan(NamedTuple):
    """One gap on the page."""

    start: str
    end: str
    reason: str
    is_recorded: bool = False
    """Whether the ledger says that watching had stopped. Otherwise it says nothing."""

    @property
    def seconds(self) -> float:
        return seconds_of(self.end) - seconds_of(self.start)


def is_timestamp(text: str) -> bool:
    """Whether the text is a time as the logs spell it. A damaged ledger may hold any text in its place."""
    try:
        return bool(_TIMESTAMP.fullmatch(text)) and seconds_of(text) is not None
    except ValueError:
        return False


def period_of(verdict: Report, since: str | None, until: str | None) -> tuple[str, str]:
    """The start and end of the period. It is the one asked for, even beyond the ledger, but it never reaches
    into the future.
    """
    present = now()
    recorded = sorted(ts for ts in (verdict.first_ts, verdict.last_ts) if ts and is_timestamp(ts))
    first, last = (recorded[0], recorded[-1]) if recorded else (present, present)
    end = min(until or verdict.until or last, max(present, last))
    return min(since or verdict.since or first, end), end


class GapCollector:
    """Completes the verifier's list of gaps.

    It adds the times without an authentic record, and the gaps that the verifier cannot know of when the
    ledger's earlier days are not at hand.
    """

    def __init__(self, verdict: Report, start: str, end: str, earlier: State, is_pruned: bool) -> None:
        self._verdict, self._start, self._end, self._is_pruned = verdict, start, end, is_pruned
        self._has_config = earlier.config is not None
        self._lost_earlier = set(earlier.coverage.lost)
        self._lost_since: set[str] = set()
        self._added: list[UnwatchedSpan] = []
        self._last_commit, self._latest_ts = 0, ""

    def add_commit(self, commit: Commit) -> None:
        if not self._last_commit:
            reason = "these days were pruned" if self._is_pruned else "before the first record at hand"
            self._add(UnwatchedSpan(self._start, commit.ts, reason))
        elif commit.end.commit != self._last_commit + 1:
            self._add(UnwatchedSpan(self._latest_ts, commit.ts, "commits are missing or not authentic"))
        self._last_commit, self._latest_ts = commit.end.commit, max(self._latest_ts, commit.ts)

    def note_config(self) -> None:
        self._has_config = True

    def add_system_event(self, event: Event, ts: str) -> None:
        rule, path = event["rule"], event["path"]
        if rule == "root-lost":
            self._lost_since.add(path)
        elif rule == "root-restored" and path not in self._lost_since:
            self._lost_earlier.discard(path)
            self._add(UnwatchedSpan(self._start, ts, f"{path} was lost", is_recorded=True))
        elif rule == "coverage-gap" and not self._has_config:
            # Without the config's heartbeat, the verifier cannot tell a pause from a quiet time.
            self._add(UnwatchedSpan(event["gap_start"], ts, event["reason"], is_recorded=True))

    def gaps(self) -> list[UnwatchedSpan]:
        """All gaps in order, cut to the period."""
        verdict, start, end = self._verdict, self._start, self._end
        gaps = [
            UnwatchedSpan(gap.start, gap.end or end, gap.reason, is_recorded=True) for gap in verdict.gaps
        ]
        if verdict.gaps_omitted:
            reason = f"{verdict.gaps_omitted:,} more gaps lie in this time; a shorter period shows them"
            gaps.append(UnwatchedSpan(gaps[-1].end, end, reason))
        if not self._last_commit:
            gaps = [UnwatchedSpan(start, end, "no commit is authentic")]
        elif verdict.export or not (verdict.ok and verdict.stopped):
            gaps.append(UnwatchedSpan(self._latest_ts, end, "after the last record at hand"))
        gaps += [
            UnwatchedSpan(start, end, f"{path} was lost", is_recorded=True) for path in self._lost_earlier
        ]
        cut = (gap._replace(start=max(gap.start, start), end=min(gap.end, end)) for gap in gaps + self._added)
        return sorted(
            it for it in cut if it.start < it.end and is_timestamp(it.start) and is_timestamp(it.end)
        )

    def _add(self, gap: UnwatchedSpan) -> None:
        if gap.end > self._start and len(self._added) < MAX_ADDED_GAPS:
            self._added.append(gap)
