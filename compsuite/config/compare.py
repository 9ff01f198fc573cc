"""Comparing two configs, to tell whether a change reduces coverage.

Both are given as plain data, as `Config.effective` returns them and the ledger records them.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from compsuite.config.decisions import DECISIONS
from compsuite.config.hidden import by_name
from compsuite.config.losses import SettingChange
from compsuite.config.model import Config
from compsuite.config.rules import DESCRIPTIONS
from compsuite.records.record import MALFORMED

MAX_REASON_CHARACTERS = 2000
Data = dict[str, Any]


class ConfigEvent(NamedTuple):
    """The system event that a change of config raises."""

    rule: str
    reason: str
    sinks: tuple[str, ...] = ()
    """The names of the sinks that the change removes or weakens."""


class _Loss(NamedTuple):
    """One thing that is lost, and the name of the setting that lost it."""

    setting: str
    text: str


def config_event(
    old: Data | None,
    new: Data,
    hidden: Mapping[str, str] | None = None,
    remote_roots: Callable[[], list[str]] = list,
    has_versions: bool = False,
) -> ConfigEvent | None:
    """The event for a change from `old` to `new`, or None if nothing has changed.

    `hidden` has the hidden settings that differ, by name. It and `remote_roots` are as in `SettingChange`.
    `has_versions` is whether `content/` holds any.
    """
    hidden = hidden or {}
    if old is None:
        return None
    try:
        old, new = (
            _without_built_in_descriptions(_with_later_defaults(old)),
            _without_built_in_descriptions(new),
        )
        if old == new and not hidden:
            return None
        keeps_content = has_versions or bool(old["content"]["paths"])
        losses = [
            _Loss(name, text)
            for key, decide in DECISIONS.items()
            for name, before, after in _values(key, old, new)
            if before != after or name in hidden
            for text in decide(
                SettingChange(name, before, after, hidden.get(name), remote_roots, keeps_content, (old, new))
            )
        ]
        if losses:
            return ConfigEvent("coverage-reduced", _reason(losses), _weakened_sinks(old, new, losses))
        changed = ", ".join(dict.fromkeys([*_changed_keys(old, new), *hidden]))
        return ConfigEvent("config-changed", f"changed: {changed[:MAX_REASON_CHARACTERS]}")
    except MALFORMED as error:
        reason = f"the last recorded config cannot be compared with this one: {error!a:.300}"
        return ConfigEvent("record-rejected", reason)


def _with_later_defaults(recorded: Data) -> Data:
    """A recorded config with the keys and built-in rules of later versions, so that those are no change."""
    defaults = Config().effective()
    config = defaults | recorded
    config |= {name: table | config[name] for name, table in defaults.items() if isinstance(table, dict)}
    rules = by_name(defaults["rules"]) | by_name(recorded["rules"])
    return config | {"rules": list(rules.values())}


def _without_built_in_descriptions(config: Data) -> Data:
    """The config without the descriptions that come with CompSuite, so that gaining them is no change."""
    rules = [
        {key: value for key, value in rule.items() if (key, value) != built_in}
        for rule in config["rules"]
        for built_in in [("description", DESCRIPTIONS.get(rule["name"]))]
    ]
    return config | {"rules": rules}


def _values(key: str, old: Data, new: Data) -> Iterator[tuple[str, Any, Any]]:
    """The name, the old value and the new value of each setting that a key of `DECISIONS` stands for."""
    section, _, field = key.partition(".")
    if not field:
        yield key, old.get(section), new.get(section)
    elif section == "roots":
        return
    elif isinstance(new[section], list):
        before = by_name(old[section])
        for name, table in by_name(new[section]).items():
            # Sinks of two types have no keys worth comparing but the type itself.
            if name in before and (field == "type" or before[name].get("type") == table.get("type")):
                yield f"{section}.{name}.{field}", before[name].get(field), table.get(field)
    else:
        yield key, old[section].get(field), new[section].get(field)


def _weakened_sinks(old: Data, new: Data, losses: list[_Loss]) -> tuple[str, ...]:
    kept, tables = by_name(new["sinks"]), {loss.setting.rpartition(".")[0] for loss in losses}
    return tuple(
        name for name in by_name(old.get("sinks", [])) if name not in kept or f"sinks.{name}" in tables
    )


def _reason(losses: list[_Loss]) -> str:
    """Join the losses. Those that do not fit are named by their settings, so that a long list hides none."""
    shown: list[str] = []
    left_out: list[str] = []
    room = MAX_REASON_CHARACTERS
    for setting, text in losses:
        if len(text) < room:
            shown.append(text)
            room -= len(text) + 2
        else:
            left_out.append(setting)
    if left_out:
        shown.append(f"{len(left_out)} more in {', '.join(dict.fromkeys(left_out))[:MAX_REASON_CHARACTERS]}")
    return "; ".join(shown)


def _changed_keys(old: Data, new: Data) -> Iterator[str]:
    """Each `section.key` that differs, or the section alone if only the order of its items does."""
    for section in old | new:
        if section == "roots":
            yield from [section] * (old[section] != new[section])
            continue
        before, after = (by_name(config.get(section, {})) for config in (old, new))
        yield from [f"{section}.{key}" for key in before | after if before.get(key) != after.get(key)] or (
            [section] if old.get(section) != new.get(section) else []
        )
