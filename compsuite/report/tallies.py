"""Two bounded tallies for the report: the busiest paths, and the events in each change window."""

import statistics
from collections import Counter

from compsuite.records.fields import Event, Record
from compsuite.state.windows import ChangeWindow, Windows

MAX_PATH_COUNT_BYTES = 16 << 20
ENTRY_BYTES = 100

MAX_WINDOWS = 500


class BusiestPaths:
    """Counts the events of each path. When memory runs short, it forgets the paths with the lowest counts."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.max_undercount = 0
        """By how much any count may be too low. While it is 0, all are exact."""
        self._bytes = 0

    def count(self, path: str) -> None:
        if path not in self.counts:
            self._bytes += len(path) + ENTRY_BYTES
        self.counts[path] += 1
        if self._bytes > MAX_PATH_COUNT_BYTES:
            floor = statistics.median_low(self.counts.values())
            self.counts = Counter({path: count for path, count in self.counts.items() if count > floor})
            self._bytes = sum(len(path) + ENTRY_BYTES for path in self.counts)
            self.max_undercount += floor


class PeriodWindows:
    """The windows for planned changes that were open in the period, with the events that each covered."""

    def __init__(self, state: Windows, since: str) -> None:
        self.listed: dict[str, ChangeWindow] = {}
        """Each also has the counts `events` and `lowered`. One opened before an export has only these."""
        self.omitted = 0
        self._state, self._since = state, since
        self._begun = False

    def begin(self) -> None:
        """List the windows that were open when the period began. Only the first call does anything."""
        if not self._begun:
            self._begun = True
            for window in self._state.known():
                if (window.get("ended") or window["expires"]) >= self._since:
                    self._add(window)

    def apply(self, record: Record, in_period: bool) -> None:
        """Apply a REVIEW record that opens or closes a window."""
        name = record["window"]
        self._state.apply(record)
        if name in self.listed:
            self.listed[name] |= self._state.ended.get(name, {})
        elif in_period and name in self._state.open:
            self._add(self._state.open[name])

    def expire(self, ts: str) -> None:
        self._state.expire(ts)

    def count(self, event: Event) -> None:
        if event["window"] not in self.listed and len(self.listed) < MAX_WINDOWS:
            self._add({"id": event["window"]})
        if window := self.listed.get(event["window"]):
            window["events"] += 1
            window["lowered"] += "lowered_from" in event

    def _add(self, window: ChangeWindow) -> None:
        if len(self.listed) < MAX_WINDOWS:
            self.listed[window["id"]] = window | {"events": 0, "lowered": 0}
        else:
            self.omitted += 1
