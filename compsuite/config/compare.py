"""Comparing two configs or two rules, to tell whether a change reduces coverage.

Both are given as plain data, as `Config.effective` returns them and the ledger records them.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import getitem
from typing import Any

from compsuite.config.base_condition import RuleData
from compsuite.config.conditions import FEED_KEYS, conditions_of
from compsuite.config.rules import RuleSettings
from compsuite.paths.patterns import positive_patterns
from compsuite.paths.tree import nearest
from compsuite.records.record import MALFORMED

Data = dict[str, Any]


def config_event(old: Data | None, new: Data) -> tuple[str, str] | None:
    """The rule and the reason of the system event that a change of config raises. None if nothing changed."""
    if old is None or old == new:
        return None
    try:
        if losses := list(_coverage_losses(old, new)):
            return "coverage-reduced", f"{'; '.join(losses):.2000}"
        return "config-changed", f"changed: {', '.join(_changed_keys(old, new)):.2000}"
    except MALFORMED as error:
        return "record-rejected", f"the last recorded config cannot be compared with this one: {error!a:.300}"


def rule_covers(wide: RuleData, narrow: RuleData) -> bool:
    """Whether the rule `wide` surely fires whenever the rule `narrow` does."""
    if "silent_seconds" not in wide and "silent_seconds" not in narrow:
        return _conditions_cover(wide, narrow)
    if "silent_seconds" not in wide:
        return False
    # The more files can end a silence, the more rarely there is one. So feeds compare the other way round.
    wide_feed, narrow_feed = ({key: rule[key] for key in FEED_KEYS if key in rule} for rule in (wide, narrow))
    wait = {"silent_seconds": wide["silent_seconds"]}
    return _conditions_cover(wait, narrow) and _conditions_cover(narrow_feed, wide_feed)


def _conditions_cover(wide: RuleData, narrow: RuleData) -> bool:
    return all(condition.covers(narrow) for condition in conditions_of(wide))


def _removed_roots(old: list[str], new: list[str]) -> Iterator[str]:
    return (f"the root {root} is no longer watched" for root in old if nearest(root, new) is None)


def _removed_sinks(old: list[Data], new: list[Data]) -> Iterator[str]:
    kept = _by_key(new)
    return (f"the sink {name} is removed" for name in _by_key(old) if name not in kept)


def _newly_ignored(old: list[str], new: list[str]) -> Iterator[str]:
    """What `watch.ignore` hides now and did not hide before.

    The last pattern that matches decides, so a `!` exception is also undone by a pattern that moves after it.
    """
    old_at, new_at = ({line: position for position, line in enumerate(lines)} for lines in (old, new))
    hiding = positive_patterns(new_at)
    yield from (f"{line} is now ignored" for line in hiding if line not in old_at)
    for kept in (line for line in old_at if line[0] == "!"):
        if kept not in new_at:
            yield f"{kept[1:]} is now ignored"
        elif any(
            line in old_at and old_at[line] < old_at[kept] and new_at[line] > new_at[kept] for line in hiding
        ):
            yield f"{kept} no longer comes after the patterns that it made an exception to"


def _weakened_rules(old: list[RuleData], new: list[RuleData]) -> Iterator[str]:
    """The Error rules for which the new config has no Error rule that matches at least as much."""
    new_rules = _error_rules(new)
    for rule in _error_rules(old):
        if not any(_replaces(other, rule) for other in new_rules):
            kept = any(other["name"] == rule["name"] for other in new_rules)
            yield f"the Error rule {rule['name']} is {'narrowed' if kept else 'removed, off or lowered'}"


def _error_rules(rules: list[RuleData]) -> list[RuleData]:
    return [rule for rule in rules if rule["enabled"] and rule["severity"] == "Error"]


def _replaces(new: RuleData, old: RuleData) -> bool:
    if new["name"] == old["name"]:
        return rule_covers(new, old)
    # A renamed rule must have the very same conditions, and must have some: a system event's rule has none.
    return bool(conditions := _condition_values(new)) and conditions == _condition_values(old)


def _condition_values(rule: RuleData) -> Data:
    defaults, settings = {"per": "path"} if "more_than" in rule else {}, RuleSettings.model_fields
    return defaults | {key: value for key, value in rule.items() if key not in settings}


_LOSS_CHECKS: dict[str, Callable[[Any, Any], Iterator[str]]] = {
    "watch.roots": _removed_roots,
    "sinks": _removed_sinks,
    "watch.ignore": _newly_ignored,
    "rules": _weakened_rules,
}
"""The config keys whose change can reduce coverage. Each function takes the old and the new value, and says
what is lost. A change of any other key is only `config-changed`."""


def _coverage_losses(old: Data, new: Data) -> Iterator[str]:
    for key, losses in _LOSS_CHECKS.items():
        yield from losses(*(reduce(getitem, key.split("."), config) for config in (old, new)))


def _changed_keys(old: Data, new: Data) -> Iterator[str]:
    """Each `section.key` that differs, or the section alone if only the order of its items does."""
    for section in old | new:
        before, after = (_by_key(config.get(section, {})) for config in (old, new))
        yield from [f"{section}.{key}" for key in before | after if before.get(key) != after.get(key)] or (
            [section] if old.get(section) != new.get(section) else []
        )


def _by_key(section: Data | list[Data]) -> Data:
    """A section as a dict. Rules and sinks are keyed by their names."""
    return {item["name"]: item for item in section} if isinstance(section, list) else section
