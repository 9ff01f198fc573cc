"""Two bounded tallies for the report: the busiest paths, and the events in each change window."""

import statistics
from collections import Counter

from compsuite.records.events import Event
from compsuite.records.record import Record
from compsuite.state.windows import ChangeWindow, Windows

MAX_BYTES = 16 << 20
ENTRY_BYTES = 100

MAX_WINDOWS = 500


class Busiest:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.slack = 0
        """By how much any count may be too low. While it is 0, all are exact."""
        self._bytes = 0

    def count(self, path: str) -> None:
        if path not in self.counts:
            self._bytes += len(path) + ENTRY_BYTES
        self.counts[path] += 1
        if self._bytes > MAX_BYTES:
            floor = statistics.median_low(self.counts.values())
            self.counts = Counter({path: count for path, count in self.counts.items() if count > floor})
            self._bytes = sum(len(path) + ENTRY_BYTES for path in self.counts)
            self.slack += floor


class PeriodWindows:
    def __init__(self, state: Windows, since: str) -> None:
        self.listed: dict[str, ChangeWindow] = {}
        """Each also has `events` and `lowered`. One that was opened before an export has no more."""
        self.omitted = 0
        self._state, self._since = state, since
        self._begun = False

    def begin(self) -> None:
        """At each commit of the period. The first takes over the windows that were open when it began."""
        if not self._begun:
            self._begun = True
            for window in self._state.known():
                if (window.get("ended") or window["expires"]) >= self._since:
                    self._add(window)

    def follow(self, record: Record, in_period: bool) -> None:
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
