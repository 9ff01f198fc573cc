"""How one effective config differs from the one before, and whether that takes coverage away."""

from collections.abc import Iterator
from typing import Any

from compsuite.config.compare import conditions_of, covers
from compsuite.paths.tree import nearest
from compsuite.records.record import MALFORMED

Data = dict[str, Any]


def config_event(old: Data | None, new: Data) -> tuple[str, str] | None:
    """The rule and the reason of the system event, if there is one."""
    if old is None or old == new:
        return None
    try:
        if losses := list(_losses(old, new)):
            return "coverage-reduced", f"{'; '.join(losses):.2000}"
        return "config-changed", f"changed: {', '.join(_changed_keys(old, new)):.2000}"
    except MALFORMED as error:
        return "record-rejected", f"the last recorded config cannot be compared with this one: {error!a:.300}"


def _losses(old: Data, new: Data) -> Iterator[str]:
    for root in old["watch"]["roots"]:
        if nearest(root, new["watch"]["roots"]) is None:
            yield f"the root {root} is no longer watched"
    sinks = _by_key(new["sinks"])
    yield from (f"the sink {name} is removed" for name in _by_key(old["sinks"]) if name not in sinks)
    yield from _newly_ignored(old["watch"]["ignore"], new["watch"]["ignore"])
    rules = _error_rules(new)
    for rule in _error_rules(old):
        if not any(_covers(other, rule) for other in rules):
            kept = any(other["name"] == rule["name"] for other in rules)
            yield f"the Error rule {rule['name']} is {'narrowed' if kept else 'removed, off or lowered'}"


def _newly_ignored(before: list[str], after: list[str]) -> Iterator[str]:
    """The last pattern that matches decides, so a `!` is also undone by a pattern that moves behind it."""
    was, now = ({line: at for at, line in enumerate(lines)} for lines in (before, after))
    hiding = [line for line in now if line[0] != "!"]
    yield from (f"{line} is now ignored" for line in hiding if line not in was)
    for kept in (line for line in was if line[0] == "!"):
        if kept not in now:
            yield f"{kept[1:]} is now ignored"
        elif any(line in was and was[line] < was[kept] and now[line] > now[kept] for line in hiding):
            yield f"{kept} no longer comes after the patterns that it made an exception to"


def _error_rules(config: Data) -> list[Data]:
    return [rule for rule in config["rules"] if rule["enabled"] and rule["severity"] == "Error"]


def _covers(new: Data, old: Data) -> bool:
    # Under another name, only the very same conditions count: a system event's rule has none.
    if new["name"] != old["name"]:
        return bool(conditions_of(new)) and conditions_of(new) == conditions_of(old)
    return covers(new, old)


def _changed_keys(old: Data, new: Data) -> Iterator[str]:
    for section in old | new:
        before, after = (_by_key(config.get(section, {})) for config in (old, new))
        yield from [f"{section}.{key}" for key in before | after if before.get(key) != after.get(key)] or (
            [section] if old.get(section) != new.get(section) else []
        )


def _by_key(section: Data | list[Data]) -> Data:
    return {item["name"]: item for item in section} if isinstance(section, list) else section
