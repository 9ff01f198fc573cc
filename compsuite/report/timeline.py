"""The time axis that the report's charts share. Places on it are in percent of its width."""

import datetime
import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from compsuite.records.times import DAY_SECONDS as DAY
from compsuite.records.times import seconds_of

MAX_BARS = 100
MAX_TICKS = 8
MIN_WIDTH_PERCENT = 0.25
_STEPS = {
    1: "second",
    **{n: f"{n} seconds" for n in (5, 15)},
    60: "minute",
    **{n * 60: f"{n} minutes" for n in (5, 15, 30)},
    3600: "hour",
    **{n * 3600: f"{n} hours" for n in (3, 6, 12)},
    DAY: "day",
    2 * DAY: "2 days",
    7 * DAY: "week",
    **{n * 7 * DAY: f"{n} weeks" for n in (2, 4, 13, 26, 52, 520, 5200, 104_000)},
}
# The earliest time there is, and a Monday: bars of a week begin on one.
_ORIGIN = datetime.datetime.min.replace(tzinfo=datetime.UTC)


class Extent(NamedTuple):
    """Where something lies on the axis: its left edge and its width."""

    x: float
    width: float


class Bar(NamedTuple):
    """One bar of a chart. Its height is in percent of the tallest."""

    box: Extent
    height: float
    start: str
    events: int


class Timeline:
    """Divides the period into bars of one `unit` each, and counts the events in them."""

    def __init__(self, start: str, end: str) -> None:
        self.start, self.end = start, end
        self.seconds = _seconds(end) - _seconds(start)
        self._step = next(step for step in _STEPS if self.seconds <= step * MAX_BARS)
        self.unit = _STEPS[self._step]
        self._left = _seconds(start) // self._step * self._step
        self._bars = max(1, math.ceil((_seconds(end) - self._left) / self._step))
        self._counts: Counter[tuple[str, int]] = Counter()

    def count(self, ts: str, severities: Counter[str]) -> None:
        """Count a commit's events. A time off the axis, as after a clock step, goes to the nearer end."""
        bar = min(max(0, int((_seconds(ts) - self._left) // self._step)), self._bars - 1)
        self._counts.update({(severity, bar): count for severity, count in severities.items()})

    def bars(self, severity: str) -> list[Bar]:
        """The bars of one severity.

        Each severity has its own scale, or a first scan would dwarf all Errors.
        """
        counts = {bar: count for (kind, bar), count in sorted(self._counts.items()) if kind == severity}
        width, peak = min(100 / self._bars * 0.8, 6), max(counts.values(), default=0)
        return [
            Bar(
                Extent(round(100 * (bar + 0.5) / self._bars - width / 2, 2), round(width, 2)),
                round(max(5, 100 * count / peak), 1),
                _datetime(self._left + bar * self._step).isoformat(),
                count,
            )
            for bar, count in counts.items()
        ]

    def box(self, start: str, end: str) -> Extent:
        """The extent of a span of time. It is wide enough to be seen, however short the time."""
        left, right = self._x(_seconds(max(start, self.start))), self._x(_seconds(min(end, self.end)))
        return Extent(min(left, 100 - MIN_WIDTH_PERCENT), round(max(MIN_WIDTH_PERCENT, right - left), 2))

    def ticks(self) -> list[tuple[float, str]]:
        """The place and the label of each mark on the axis."""
        step = next(step for step in _STEPS if self.seconds <= step * MAX_TICKS)
        first, last = math.ceil(self._left / step), math.floor(_seconds(self.end) / step)
        times = [n * step for n in range(first, last + 1)]
        return [(self._x(at), _label(at, step)) for at in times if self._x(at) < 93]

    def share_outside(self, spans: Iterable[tuple[str, str]]) -> float:
        """How much of the period none of the spans covers. They may overlap."""
        covered, reached = 0.0, self.start
        for start, end in sorted(spans):
            start, end = max(start, reached), min(end, self.end)
            if start < end:
                covered, reached = covered + _seconds(end) - _seconds(start), end
        return 1 - covered / self.seconds if self.seconds else 1

    def _x(self, at: float) -> float:
        return round(100 * (at - self._left) / (self._bars * self._step), 2)


def _seconds(ts: str) -> float:
    """A timestamp as seconds since `_ORIGIN`."""
    return seconds_of(ts) - _ORIGIN.timestamp()


def _datetime(at: float) -> datetime.datetime:
    return _ORIGIN + datetime.timedelta(seconds=at)


def _label(at: float, step: int) -> str:
    if step > 28 * DAY:
        return _datetime(at).date().isoformat()
    if at % DAY == 0:
        return f"{_datetime(at).day} {_datetime(at):%b}"
    return f"{_datetime(at):%H:%M}" if step >= 60 else f"{_datetime(at):%H:%M:%S}"
