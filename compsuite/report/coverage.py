"""The period, and the times in it for which the ledger does not show that all roots were watched."""

from typing import NamedTuple

from compsuite.records.times import now, seconds_of
from compsuite.verify import Report
from compsuite.verify.records import seconds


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
    recorded = sorted(ts for ts in (verdict.first_ts, verdict.last_ts) if ts and seconds(ts) is not None)
    first, last = (recorded[0], recorded[-1]) if recorded else (present, present)
    end = min(until or verdict.until or last, max(present, last))
    return min(since or verdict.since or first, end), end


def gaps_in(period: tuple[str, str], verdict: Report, unread: list[Gap]) -> list[Gap]:
    """The verifier's gaps and the times without a record, cut to the period."""
    start, end = period
    gaps = [Gap(gap.start, gap.end or end, gap.reason, is_known=True) for gap in verdict.gaps]
    if verdict.gaps_omitted:
        reason = f"{verdict.gaps_omitted:,} more gaps lie in this time; a shorter period shows them"
        gaps.append(Gap(gaps[-1].end, end, reason))
    gaps = [gap for gap in gaps if None not in (seconds(gap.start), seconds(gap.end))]
    # A ledger that ends in a stop has explained its own end.
    stops = [gap for gap in gaps if verdict.stopped and not verdict.export and gap.end == end]
    gaps += [gap for gap in unread if not (gap.end == end and any(it.start <= gap.start for it in stops))]
    cut = (gap._replace(start=max(gap.start, start), end=min(gap.end, end)) for gap in gaps)
    return sorted(gap for gap in cut if gap.start < gap.end)
