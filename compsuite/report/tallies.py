"""Bounded tallies for the report: the busiest paths, the unread ones, and the events in each window."""

import statistics
from collections import Counter
from collections.abc import Iterable
from typing import Any

from compsuite.paths.coverage import WatchedPaths
from compsuite.records.fields import Event, Record
from compsuite.records.text import as_text
from compsuite.state.windows import ChangeWindow, Windows

MAX_PATH_COUNT_BYTES = 16 << 20
ENTRY_BYTES = 100

MAX_WINDOWS = 500
MAX_UNREAD_PATHS = 10_000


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


class UnreadPaths:
    """The watched paths whose content was not seen, since they were unreadable or too large to hash."""

    def __init__(self, unreadable: Iterable[str]) -> None:
        self.listed: dict[str, None] = {}
        """Those that were so at any time in the period, in order."""
        self.is_cut = False
        """Whether some were left out for lack of room."""
        self._current: dict[str, bool] = {}
        """Those that are so now, each with whether it is a folder, or may be one."""
        self._begun = False
        for path in sorted(unreadable):
            self._add(self._current, as_text(path), True)

    def begin(self) -> None:
        """List the paths that were unread when the period began. Only the first call does anything."""
        if not self._begun:
            self._begun, self.listed = True, dict.fromkeys(self._current)

    def add_file_event(self, event: Event, in_period: bool) -> None:
        path = event["path"]
        if self._current:
            self._current.pop(event.get("previous_path", path), None)
            self._current.pop(path, None)
        if ("error" not in event and "unhashed" not in event) or event["event"] == "deleted":
            return
        self._add(self._current, path, event["type"] == "dir")
        if in_period:
            self._add(self.listed, path, None)

    def add_config(self, config: dict[str, Any]) -> None:
        """Forget the paths that are no longer watched, as they get no `deleted` event."""
        if self._current:
            watched = WatchedPaths(config)
            self._current = {
                path: is_dir for path, is_dir in self._current.items() if watched.has(path, is_dir)
            }

    def _add(self, paths: dict[str, Any], path: str, value: bool | None) -> None:
        if len(paths) < MAX_UNREAD_PATHS:
            paths[path] = value
        elif path not in paths:
            self.is_cut = True


class PeriodWindows:
    """The windows for planned changes that were open in the period, with the events that each covered."""

    def __init__(self, state: Windows, since: str) -> None:
        self.listed: dict[str, ChangeWindow] = {}
        """Each also has the counts `events` and `lowered`. One opened before an export has only these."""
        self.omitted = 0
        self.lowered = 0
        """How many events of the period any window has lowered from Error."""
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
        self.lowered += "lowered_from" in event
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
