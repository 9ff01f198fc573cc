"""Which windows for planned changes cover a path, and what they do to the rules that matched."""

from collections.abc import Sequence
from typing import NamedTuple

from compsuite.config.rules import DEFAULT_RULE, Rule
from compsuite.paths.patterns import Patterns
from compsuite.records.severity import Severity
from compsuite.records.times import seconds_of
from compsuite.state.windows import ChangeWindow, Windows

# A clock that has stepped back further than this before a window's start would stretch it.
CLOCK_SLACK_SECONDS = 60


class Verdict(NamedTuple):
    severity: Severity
    rule: Rule | None
    window: str | None


class WindowMatcher:
    def __init__(self, windows: Windows, roots: Sequence[str]) -> None:
        self._windows = windows
        self._roots = roots
        self._ready: dict[str, tuple[float, float, Patterns]] = {}

    def over(self, path: str, is_dir: bool, now: float) -> list[ChangeWindow]:
        """The open windows whose paths match, oldest first."""
        windows = self._windows.open
        if self._ready.keys() != windows.keys():
            self._ready = {
                name: (
                    seconds_of(it["opened"]),
                    seconds_of(it["expires"]),
                    Patterns(it["paths"], self._roots),
                )
                for name, it in windows.items()
            }
        return [
            windows[name]
            for name, (opened, expires, paths) in self._ready.items()
            if opened - CLOCK_SLACK_SECONDS <= now < expires and paths.match(path, is_dir)
        ]


def window_for(rule: str, windows: list[ChangeWindow]) -> str | None:
    return next((window["id"] for window in windows if not window["rules"] or rule in window["rules"]), None)


def decide(matched: list[Rule], windows: list[ChangeWindow]) -> Verdict:
    """`matched` is in the order of precedence. An Error that no window covers goes before those that are."""
    if not matched:
        return Verdict(Severity.NORMAL, None, window_for(DEFAULT_RULE, windows))
    for rule in matched:
        if rule.severity is Severity.ERROR and window_for(rule.name, windows) is None:
            return Verdict(Severity.ERROR, rule, None)
    first = matched[0]
    severity = Severity.WARNING if first.severity is Severity.ERROR else first.severity
    return Verdict(severity, first, window_for(first.name, windows))
