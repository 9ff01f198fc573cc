"""Change windows in the classifier: which of them cover a path, and which rule wins inside them."""

from collections.abc import Sequence
from typing import NamedTuple

from compsuite.classifier.compiled_rule import CompiledRule
from compsuite.config.rules import DEFAULT_RULE
from compsuite.paths.patterns import Patterns
from compsuite.records.severity import Severity
from compsuite.records.times import seconds_of
from compsuite.state.windows import ChangeWindow, Windows

# A window does not apply while the clock is further than this before its start. Otherwise a clock that steps
# back would make the window last longer.
CLOCK_SLACK_SECONDS = 60


class RuleDecision(NamedTuple):
    """An event's severity, the rule that won if any matched, and the id of the window that covers it."""

    severity: Severity
    rule: CompiledRule | None
    window: str | None


class WindowMatcher:
    """Finds the open windows that cover a path. It follows `windows` as they open and close."""

    def __init__(self, windows: Windows, roots: Sequence[str]) -> None:
        self._windows = windows
        self._roots = roots
        self._compiled: dict[str, tuple[float, float, Patterns]] = {}

    def covering(self, path: str, is_dir: bool, now: float) -> list[ChangeWindow]:
        """The windows that are open at `now` and whose patterns match the path, oldest first."""
        windows = self._windows.open
        if self._compiled.keys() != windows.keys():
            self._compiled = {
                window_id: (
                    seconds_of(window["opened"]),
                    seconds_of(window["expires"]),
                    Patterns(window["paths"], self._roots),
                )
                for window_id, window in windows.items()
            }
        return [
            windows[window_id]
            for window_id, (opened, expires, paths) in self._compiled.items()
            if opened - CLOCK_SLACK_SECONDS <= now < expires and paths.match(path, is_dir)
        ]


def window_for(rule: str, windows: list[ChangeWindow]) -> str | None:
    """The id of the first window that applies to the rule. A window that lists no rules applies to all."""
    return next((window["id"] for window in windows if not window["rules"] or rule in window["rules"]), None)


def decide(matched: list[CompiledRule], windows: list[ChangeWindow]) -> RuleDecision:
    """Pick the winner among the rules that matched, which are given in the order of precedence.

    A window lowers an Error to a Warning, so an Error rule that no window covers goes before all others.
    """
    if not matched:
        return RuleDecision(Severity.NORMAL, None, window_for(DEFAULT_RULE, windows))
    for rule in matched:
        if rule.severity is Severity.ERROR and window_for(rule.name, windows) is None:
            return RuleDecision(Severity.ERROR, rule, None)
    first = matched[0]
    severity = Severity.WARNING if first.severity is Severity.ERROR else first.severity
    return RuleDecision(severity, first, window_for(first.name, windows))
