"""The period, and the times in it for which the ledger does not show that all roots were watched."""

from typing import NamedTuple

from compsuite.records.events import Event
from compsuite.records.record import Commit
from compsuite.records.times import now, seconds_of
from compsuite.report.fields import is_timestamp
from compsuite.state.state import State
from compsuite.verify import Report

MAX_ADDED_GAPS = 1000


class Gap(NamedTuple):
    start: str
    end: str
    reason: str
    is_known: bool = False
    """Whether the ledger says that watching had stopped. Otherwise it says nothing."""

    @property
    def seconds(self) -> float:
        return seconds_of(self.end) - seconds_of(self.start)


def period_of(verdict: Report, since: str | None, until: str | None) -> tuple[str, str]:
    """What was asked for, even where the ledger does not reach that far; but not the future."""
    present = now()
    recorded = sorted(ts for ts in (verdict.first_ts, verdict.last_ts) if ts and is_timestamp(ts))
    first, last = (recorded[0], recorded[-1]) if recorded else (present, present)
    end = min(until or verdict.until or last, max(present, last))
    return min(since or verdict.since or first, end), end


class Coverage:
    """Adds to the verifier's gaps the times that have no authentic record, and those that it cannot know of
    in a ledger whose earlier days are not at hand."""

    def __init__(self, verdict: Report, start: str, end: str, earlier: State, is_pruned: bool) -> None:
        self._verdict, self._start, self._end, self._is_pruned = verdict, start, end, is_pruned
        self._has_config = earlier.config is not None
        self._lost_earlier = set(earlier.coverage.lost)
        self._lost_since: set[str] = set()
        self._added: list[Gap] = []
        self._number, self._clock = 0, ""

    def take_commit(self, commit: Commit) -> None:
        if not self._number:
            reason = "these days were pruned" if self._is_pruned else "before the first record at hand"
            self._add(Gap(self._start, commit.ts, reason))
        elif commit.end.commit != self._number + 1:
            self._add(Gap(self._clock, commit.ts, "commits are missing or not authentic"))
        self._number, self._clock = commit.end.commit, max(self._clock, commit.ts)

    def take_config(self) -> None:
        self._has_config = True

    def take_system_event(self, event: Event, ts: str) -> None:
        rule, path = event["rule"], event["path"]
        if rule == "root-lost":
            self._lost_since.add(path)
        elif rule == "root-restored" and path not in self._lost_since:
            self._lost_earlier.discard(path)
            self._add(Gap(self._start, ts, f"{path} was lost", is_known=True))
        elif rule == "coverage-gap" and not self._has_config:
            # Without the config's heartbeat, the verifier cannot tell a pause from a quiet time.
            self._add(Gap(event["gap_start"], ts, event["reason"], is_known=True))

    def gaps(self) -> list[Gap]:
        """In order, and cut to the period."""
        verdict, start, end = self._verdict, self._start, self._end
        gaps = [Gap(gap.start, gap.end or end, gap.reason, is_known=True) for gap in verdict.gaps]
        if verdict.gaps_omitted:
            reason = f"{verdict.gaps_omitted:,} more gaps lie in this time; a shorter period shows them"
            gaps.append(Gap(gaps[-1].end, end, reason))
        if not self._number:
            gaps = [Gap(start, end, "no commit is authentic")]
        elif verdict.export or not (verdict.ok and verdict.stopped):
            gaps.append(Gap(self._clock, end, "after the last record at hand"))
        gaps += [Gap(start, end, f"{path} was lost", is_known=True) for path in self._lost_earlier]
        cut = (gap._replace(start=max(gap.start, start), end=min(gap.end, end)) for gap in gaps + self._added)
        return sorted(it for it in cut if it.start < it.end and all(map(is_timestamp, (it.start, it.end))))

    def _add(self, gap: Gap) -> None:
        if gap.end > self._start and len(self._added) < MAX_ADDED_GAPS:
            self._added.append(gap)
