"""How each rule fares against one event, with every condition, and what the verdict would be."""

from collections.abc import Iterator
from typing import Any

from compsuite.classifier.classifier import by_precedence
from compsuite.classifier.conditions import TESTS, Subject, found
from compsuite.classifier.matcher import Matcher
from compsuite.classifier.windows import decide
from compsuite.config.model import Config
from compsuite.config.rules import DEFAULT_RULE, Rule
from compsuite.paths.tree import nearest, parent_of
from compsuite.records.text import as_text
from compsuite.state.windows import ChangeWindow

Data = dict[str, Any]


class Explainer:
    """It counts nothing, so a rule with a rate is shown with what it would take, and never wins."""

    def __init__(self, config: Config, windows: list[ChangeWindow]) -> None:
        self._roots = config.watch.roots
        self._windows = windows
        rules = by_precedence([rule for rule in config.rules if not rule.is_fixed])
        self._matchers = {rule.name: Matcher(rule, self._roots) for rule in rules}

    def verdict(self, subject: Subject) -> Data:
        matched = [it.rule for it in self._matchers.values() if self._result(it, subject) == "matches"]
        severity, rule, window = decide(matched, self._windows)
        reason = self._matchers[rule.name].reason(subject, None) if rule else "no rule matched"
        name = rule.name if rule else DEFAULT_RULE
        return {"severity": severity.value, "rule": name, "reason": reason, "window": window}

    def rules(self, subject: Subject) -> list[Data]:
        """In the order of precedence."""
        return [
            {
                "name": matcher.rule.name,
                "severity": matcher.rule.severity.value,
                "result": self._result(matcher, subject),
                "conditions": [
                    {"key": key, "value": getattr(matcher.rule, key), "holds": holds, "found": words}
                    for key, holds, words in self._conditions(matcher, subject)
                ],
            }
            for matcher in self._matchers.values()
        ]

    def _result(self, matcher: Matcher, subject: Subject) -> str:
        if not matcher.rule.enabled:
            return "off"
        if any(holds is False for _, holds, _ in self._conditions(matcher, subject)):
            return "fails"
        return "counts" if matcher.keeps_count else "matches"

    def _conditions(self, matcher: Matcher, it: Subject) -> Iterator[tuple[str, bool | None, str]]:
        for key, value in matcher.conditions:
            yield key, TESTS[key](value, it), found(key, value, it)
        place = f"its path is {as_text(it.path[len(parent_of(nearest(it.path, self._roots) or '')) + 1 :])}"
        if matcher.paths is not None:
            yield "paths", matcher.paths.match(it.path, it.type == "dir"), place
        if matcher.except_paths is not None:
            yield "except_paths", not matcher.except_paths.match(it.path, it.type == "dir"), place
        yield from _counts(matcher.rule, it)


def _counts(rule: Rule, it: Subject) -> Iterator[tuple[str, bool | None, str]]:
    if rule.more_than and rule.per != "root" and it.kind == "baseline":
        yield "more_than", False, "a rate per path leaves out the baseline"
    elif rule.more_than is not None:
        words = f"it takes more such events than that on one {rule.per or 'path'}"
        yield "more_than", None, f"{words} within {rule.within_seconds:g} seconds"
    if rule.silent_seconds is not None and (it.type == "dir" or it.kind in ("baseline", "deleted")):
        yield "silent_seconds", False, "only a file that is created, modified or moved in ends a silence"
    elif rule.silent_seconds is not None:
        yield "silent_seconds", None, "it fires when no such file is created or modified for that long"
