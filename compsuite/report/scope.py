"""The report's scope: what the recorded configs watched and alerted on, and each change in the period."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from compsuite.config.decisions import DECISIONS
from compsuite.config.losses import lost_rules, no_loss, rule_covers
from compsuite.config.rules import BUILT_IN, RuleSettings
from compsuite.paths.roots import Roots
from compsuite.records.fields import Event, Record
from compsuite.records.record import MALFORMED
from compsuite.report.errors import shortened

MAX_CHANGES = 500
MAX_DIFFERENCES = 50
MAX_LIMITS = 1000

# The settings that can reduce coverage, apart from those that have a list of their own on the page.
_SETTINGS = {key for key, decide in DECISIONS.items() if decide is not no_loss} - {
    "watch.roots",
    "watch.ignore",
}


class Scope:
    """The parts of one recorded config that the report shows. Each dict has details in words, by name."""

    def __init__(self, config: dict[str, Any]) -> None:
        rules = {rule["name"]: rule for rule in config["rules"]}
        self.roots: list[str] = list(config["watch"]["roots"])
        self.exclusions: list[str] = list(config["watch"]["ignore"])
        tables = config.get("roots", ())
        self.exclusions += (f"{line} (in {it['path']})" for it in tables for line in it.get("ignore", ()))
        self.error_rules = {
            name: _keys_in_words(rule, *RuleSettings.model_fields)
            for name, rule in rules.items()
            if rule["enabled"] and rule["severity"] == "Error"
        }
        self.weakened = {name: how for name in BUILT_IN if (how := _how_weakened(name, rules.get(name)))}
        """The built-in Error rules that do less than they would by default."""
        self.own_rules = [rule for name, rule in rules.items() if name not in BUILT_IN]
        self.sinks = {sink["name"]: _keys_in_words(sink, "name") for sink in config.get("sinks", ())}
        self.settings = {
            f"{section}.{key}": _in_words(value)
            for section, table in config.items()
            if isinstance(table, dict)
            for key, value in table.items()
            if f"{section}.{key}" in _SETTINGS
        }
        for table in tables:
            own = (key for key in table if key not in ("path", "parent", "ignore"))
            self.settings |= {f"{key} of {table['path']}": _in_words(table[key]) for key in own}
        self.rehash_days = rehash_days_of(config)

    def limits(self) -> Iterator[tuple[str, str]]:
        """Yield the kind and the name or pattern of each limit: a gap in coverage that an auditor may not
        expect.
        """
        yield from (("ignored", line) for line in self.exclusions if not line.startswith("!"))
        yield from (("weakened", f"{name} ({how})") for name, how in self.weakened.items())
        for rule in self.own_rules:
            if rule["severity"] == "Error" and not rule["enabled"]:
                yield "own-weakened", rule["name"]
        if not self.sinks:
            yield "no-sink", ""
        if not self.rehash_days:
            yield "no-rehash", ""

    def differences(self, old: "Scope") -> Iterator[str]:
        """How this scope differs from an earlier one, in words."""
        yield from _differences("Root", dict.fromkeys(old.roots, ""), dict.fromkeys(self.roots, ""))
        before, after = dict.fromkeys(old.exclusions, ""), dict.fromkeys(self.exclusions, "")
        yield from _differences("Exclusion", before, after)
        if [it for it in old.exclusions if it in after] != [it for it in self.exclusions if it in before]:
            yield f"The order of the exclusions changed to {', '.join(self.exclusions)}"
        yield from _differences("Error rule", old.error_rules, self.error_rules)
        yield from _differences("Sink", old.sinks, self.sinks)
        yield from _differences("Setting", old.settings, self.settings)


class RaisedEvent(NamedTuple):
    """The system event that reported a change."""

    severity: str
    rule: str
    reason: str


@dataclass
class ScopeChange:
    """One change of the scope. An event may tell of more than `differences`: secrets are not recorded."""

    ts: str
    how: str = ""
    """The `detail` of the record with the new config, or "" if only an event tells of the change."""
    differences: list[str] = field(default_factory=list)
    omitted: int = 0
    event: RaisedEvent | None = None


class ScopeHistory:
    """Follows the configs through the ledger."""

    def __init__(self, base_config: dict[str, Any] | None) -> None:
        self.current: Scope | None = None
        """The scope in force. It is not followed beyond the period, so in the end it is the period's last."""
        self.known_from = ""
        """When the period's first config was recorded, if the one before it is not at hand."""
        self.changes: list[ScopeChange] = []
        self.change_count = 0
        self._limits: dict[tuple[str, str], None] = {}
        """The limits that were in force at any time in the period, in order."""
        self._has_begun = self._has_earlier_records = self._knew_previous = False
        self._unreported: ScopeChange | None = None
        """The last change, until its event comes."""
        try:
            self.current = Scope(base_config) if base_config else None
        except MALFORMED:
            self.current = None

    def begin(self) -> None:
        """Call it for each commit of the period, before its records."""
        self._has_earlier_records = self._has_begun
        if not self._has_begun:
            self._has_begun = True
            self._note_limits()

    def limits(self, kind: str) -> list[str]:
        """The limits of one kind that were in force for any part of the period."""
        return [name for each, name in self._limits if each == kind]

    def add_config(self, record: Record, ts: str, in_period: bool) -> None:
        if self._has_begun and not in_period:
            return
        old, new = self.current, Scope(record["config"])
        self.current, self._knew_previous, self._unreported = new, old is not None, None
        if not in_period:
            return
        self._note_limits()
        if old is None:
            self.known_from = ts if self._has_earlier_records else ""
        elif found := list(new.differences(old)):
            kept = [shortened(text) for text in found[:MAX_DIFFERENCES]]
            self._unreported = self._add(ScopeChange(ts, record["detail"], kept, len(found) - len(kept)))
            for root in {*old.roots} ^ {*new.roots}:
                self._note_limit("part-time", root)
            for name, _ in lost_rules(old.own_rules, new.own_rules):
                self._note_limit("own-weakened", name)

    def add_system_event(self, event: Event, ts: str) -> None:
        """Attach an event of the period to the change that it reports, or list it by itself."""
        if event["rule"] not in ("coverage-reduced", "config-changed"):
            return
        change, self._unreported = self._unreported, None
        # A mere `config-changed` between two known configs of the same scope is about something else.
        if change is None and (event["rule"] == "coverage-reduced" or not self._knew_previous):
            change = self._add(ScopeChange(ts))
        if change:
            change.event = RaisedEvent(event["severity"], event["rule"], shortened(event["reason"]))

    def _add(self, change: ScopeChange) -> ScopeChange:
        self.change_count += 1
        if len(self.changes) < MAX_CHANGES:
            self.changes.append(change)
        return change

    def _note_limits(self) -> None:
        for kind, name in self.current.limits() if self.current else ():
            self._note_limit(kind, name)

    def _note_limit(self, kind: str, name: str) -> None:
        # Only the kinds that users name can grow without bound. They must not crowd out the other kinds.
        if len(self._limits) < MAX_LIMITS or kind not in ("ignored", "part-time", "own-weakened"):
            self._limits[kind, name] = None


def rehash_days_of(config: dict[str, Any]) -> float:
    """The time in which a recorded config hashes all its roots again, or 0 if it leaves one out."""
    default = config["watch"].get("rehash_days")
    days = [root.table.get("rehash_days", default) for root in Roots.of(config).all] or [default]
    return max(days) if all(isinstance(it, int | float) and it > 0 for it in days) else 0


def _how_weakened(name: str, rule: dict[str, Any] | None) -> str:
    """How a built-in Error rule does less than by default, or "" if it does not."""
    if BUILT_IN[name]["severity"] != "Error":
        return ""
    if rule is None:
        return "absent"
    if not rule["enabled"]:
        return "off"
    if rule["severity"] != "Error":
        return f"lowered to {'Warning' if rule['severity'] == 'Warning' else 'Normal'}"
    return "" if rule_covers(rule, {"name": name, **BUILT_IN[name]}) else "narrowed"


def _differences(noun: str, old: dict[str, str], new: dict[str, str]) -> Iterator[str]:
    for name in old | new:
        if name not in new:
            yield f"{noun} {name} no longer in force"
        elif name not in old:
            yield f"{noun} {name} added" + (f": {new[name]}" if new[name] else "")
        elif old[name] != new[name]:
            before, after = old[name].split("; "), new[name].split("; ")
            was = "; ".join(part for part in before if part not in after)
            now = "; ".join(part for part in after if part not in before)
            yield f"{noun} {name} changed: {now or 'no longer ' + was}" + (
                f" (was {was})" if was and now else ""
            )


def _keys_in_words(table: dict[str, Any], *left_out: str) -> str:
    return "; ".join(f"{key} = {_in_words(value)}" for key, value in table.items() if key not in left_out)


def _in_words(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_in_words, value)) or "none"
    if isinstance(value, str):
        return value or "none"
    return json.dumps(value).removesuffix(".0")
