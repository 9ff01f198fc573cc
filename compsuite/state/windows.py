"""Windows for planned changes: those that are open, and the last that have ended."""

from dataclasses import dataclass, field
from typing import Any

from compsuite.paths.patterns import compile_pattern
from compsuite.records.record import Record

MAX_OPEN_WINDOWS = 100
MAX_ENDED_WINDOWS = 400
OPEN, CLOSE = "window-open", "window-close"

ChangeWindow = dict[str, Any]
_FIELDS = ("paths", "rules", "reason", "who", "opened", "expires")


@dataclass
class Windows:
    open: dict[str, ChangeWindow] = field(default_factory=dict)
    """By id, oldest first. One that has expired stays until the next commit."""
    ended: dict[str, ChangeWindow] = field(default_factory=dict)
    """These also have `ended`, and `closed_by` unless they expired."""

    def apply(self, record: Record) -> None:
        name = record["window"]
        if record["detail"] == OPEN:
            # A pattern that does not compile fails here, and not for each file that is classified.
            for line in record["paths"]:
                compile_pattern(line)
            self.open[name] = {"id": name} | {key: record[key] for key in _FIELDS}
        elif record["detail"] == CLOSE and name in self.open:
            self._end(name, {"ended": record["closed"], "closed_by": record["who"]})

    def expire(self, ts: str) -> None:
        """Once a commit has seen it expire, no step of the clock brings it back."""
        for name in [name for name, window in self.open.items() if window["expires"] <= ts]:
            self._end(name, {"ended": self.open[name]["expires"]})

    def known(self) -> list[ChangeWindow]:
        return sorted((self.ended | self.open).values(), key=lambda window: window["opened"])

    def _end(self, name: str, how: dict[str, str]) -> None:
        self.ended[name] = self.open.pop(name) | how
        if len(self.ended) > MAX_ENDED_WINDOWS:
            del self.ended[next(iter(self.ended))]


def status_of(window: ChangeWindow, ts: str) -> str:
    if "closed_by" in window:
        return "closed"
    return "expired" if "ended" in window or window["expires"] <= ts else "open"
