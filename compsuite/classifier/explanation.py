"""The rule-by-rule account of one event that `compsuite explain` prints."""

from typing import Any

from compsuite.classifier.compiled_rule import CompiledRule, by_precedence
from compsuite.classifier.reasons import names_of, reason_for
from compsuite.classifier.windows import decide
from compsuite.config.base_condition import Condition, Subject
from compsuite.config.model import Config
from compsuite.config.rules import DEFAULT_RULE
from compsuite.state.windows import ChangeWindow

Data = dict[str, Any]


class Explainer:
    """Tests every condition of every rule against an event, with none of the classifier's shortcuts.

    It counts nothing, so a rule with a rate is shown with what it would take to fire, and never wins.
    """

    def __init__(self, config: Config, windows: list[ChangeWindow]) -> None:
        """`windows` are those that cover the path that will be explained."""
        self._windows = windows
        rules = by_precedence(rule for rule in config.rules if not rule.is_system_rule)
        self._rules = [CompiledRule(rule, config.root_set) for rule in rules]

    def verdict(self, subject: Subject) -> Data:
        """The severity, rule, reason and window that the event would get, and any `matched`."""
        matched = [rule for rule in self._rules if _result(rule, subject) == "matches"]
        severity, winner, window = decide(matched, self._windows)
        verdict: Data = {"severity": severity.value, "rule": DEFAULT_RULE, "reason": "no rule matched"}
        if winner is not None:
            verdict |= {"rule": winner.name, "reason": reason_for(subject.event, winner, subject, matched)}
        if names := names_of(matched):
            verdict["matched"] = names
        return verdict | {"window": window}

    def rules(self, subject: Subject) -> list[Data]:
        """The result of each rule and of each of its conditions, in the order of precedence."""
        return [
            {
                "name": rule.name,
                "severity": rule.severity.value,
                "result": _result(rule, subject),
                "conditions": [_condition_result(condition, subject) for condition in rule.conditions],
            }
            for rule in self._rules
        ]


def _result(rule: CompiledRule, subject: Subject) -> str:
    if not rule.enabled:
        return "off"
    if not rule.matches(subject):
        return "fails"
    return "counts" if rule.keeps_count else "matches"


def _condition_result(condition: Condition, subject: Subject) -> Data:
    """One condition's line of the account. `holds` is None if that depends on earlier events."""
    holds = condition.holds(condition.read(*subject))
    return {
        "key": condition.key,
        "value": condition.value,
        "holds": None if holds and condition.keeps_count else holds,
        "found": condition.describe(subject),
    }
