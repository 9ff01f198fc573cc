"""Whether one rule takes in all that another does. Rules are given as the effective config has them."""

from typing import Any

from compsuite.config.rules import FEED_KEYS, NOT_CONDITIONS

Data = dict[str, Any]

_LOWER_BOUNDS = ("min_size", "min_age", "more_than")
_UPPER_BOUNDS = ("max_size", "max_age", "within_seconds")


def conditions_of(rule: Data) -> Data:
    defaults = {"per": "path"} if "more_than" in rule else {}
    return defaults | {key: value for key, value in rule.items() if key not in NOT_CONDITIONS}


def covers(wide: Data, narrow: Data) -> bool:
    """Whether `wide` surely matches whenever `narrow` does."""
    wide, narrow = conditions_of(wide), conditions_of(narrow)
    if ("silent_seconds" in wide) != ("silent_seconds" in narrow):
        return False
    if "silent_seconds" in wide:
        # The more files can end a silence, the more rarely there is one.
        feeds = [{key: rule[key] for key in FEED_KEYS if key in rule} for rule in (narrow, wide)]
        return wide["silent_seconds"] <= narrow["silent_seconds"] and covers(*feeds)
    return all(_is_no_stricter(key, value, narrow.get(key)) for key, value in wide.items())


def _is_no_stricter(key: str, wide: Any, narrow: Any) -> bool:
    if key.startswith("except_"):
        return _includes(narrow or [], wide)
    if narrow is None:
        return False
    if key in _LOWER_BOUNDS or key in _UPPER_BOUNDS:
        return bool(wide <= narrow if key in _LOWER_BOUNDS else wide >= narrow)
    return _includes(wide, narrow) if isinstance(wide, list) else bool(wide == narrow)


def _includes(more: list[Any], fewer: list[Any]) -> bool:
    if not any(str(item).startswith("!") for item in more):
        return {item for item in fewer if not str(item).startswith("!")} <= set(more)
    # With a negated pattern the order counts, and only patterns added at the end surely take nothing away.
    return not fewer or (
        more[: len(fewer)] == fewer and not any(p.startswith("!") for p in more[len(fewer) :])
    )
