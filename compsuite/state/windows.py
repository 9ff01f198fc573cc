"""The windows for planned changes: those that are open, and the latest that have ended."""

from dataclasses import dataclass, field
from typing import Any

from compsuite.paths.patterns import compile_pattern
from compsuite.records.fields import Record, pick

MAX_OPEN_WINDOWS = 100
MAX_ENDED_WINDOWS = 400
OPEN, CLOSE = "window-open", "window-close"
"""The `detail` of the REVIEW records that open and close a window."""

ChangeWindow = dict[str, Any]
"""One window: its `id`, and the `_FIELDS` of the record that opened it."""
_FIELDS = ("paths", "rules", "reason", "who", "opened", "expires")


@dataclass
class Windows:
    """All windows that are remembered. `compsuite window` opens and closes them."""

    open: dict[str, ChangeWindow] = field(default_factory=dict)
    """The open windows by id, oldest first. One that has expired stays here until the next commit."""
    ended: dict[str, ChangeWindow] = field(default_factory=dict)
    """The ended windows by id. Each also has the time `ended`, and `closed_by` unless it expired."""

    def apply(self, record: Record) -> None:
        window_id = record["window"]
        if record["detail"] == OPEN:
            # Compile the patterns now, so that a bad one fails here and not for each classified file.
            for line in record["paths"]:
                compile_pattern(line)
            self.open[window_id] = {"id": window_id} | pick(record, _FIELDS)
        elif record["detail"] == CLOSE and window_id in self.open:
            self._end(window_id, {"ended": record["closed"], "closed_by": record["who"]})

    def expire(self, ts: str) -> None:
        """End the windows that have expired by this commit's time. A clock that steps back cannot reopen
        them."""
        for window_id in [window_id for window_id, window in self.open.items() if window["expires"] <= ts]:
            self._end(window_id, {"ended": self.open[window_id]["expires"]})

    def known(self) -> list[ChangeWindow]:
        """Return the open and the ended windows, in the order in which they were opened."""
        return sorted((self.ended | self.open).values(), key=lambda window: window["opened"])

    def _end(self, window_id: str, ending: dict[str, str]) -> None:
        self.ended[window_id] = self.open.pop(window_id) | ending
        if len(self.ended) > MAX_ENDED_WINDOWS:
            del self.ended[next(iter(self.ended))]


def window_status(window: ChangeWindow, ts: str) -> str:
    """Return `open`, `closed` or `expired`, as of the time `ts`."""
    if "closed_by" in window:
        return "closed"
    return "expired" if "ended" in window or window["expires"] <= ts else "open"
