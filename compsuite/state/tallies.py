"""The counts that reflections and daily summaries show. Each collection here has a size limit."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from compsuite.records.actors import MAX_ACTOR_CHARACTERS, describe_actors
from compsuite.records.fields import Event, Record
from compsuite.records.severity import Severity
from compsuite.records.text import abridge

MAX_COUNTED_PATHS = 2000
MAX_COUNTED_GROUPS = 2000
MAX_EXAMPLES = 5
MAX_GAPS = 200
MAX_COUNTED_WINDOWS = 500

WindowCounts = dict[str, dict[str, dict[str, Any]]]
"""The events that windows for planned changes covered, by window id and then by rule.

Each has a `count`, how many of those were `lowered` from Error, and `examples` of their paths.
"""

GroupKey = tuple[str, str, str, str]
"""The fields of an `EventGroup` as a plain tuple, which is equal to it and much quicker to make."""

_NOT_ACTIONS = {
    ("SCAN", "heartbeat"),
    ("SCAN", "rehash"),
    ("READ", "rehash"),
    ("READ", "self-check"),
    ("REFLECT", "reflection"),
    ("REFLECT", "summary"),
    ("WRITE", "reflection"),
    ("WRITE", "summary"),
}


def is_action(record: Record) -> bool:
    """Whether the record counts towards the next reflection. Housekeeping, such as a heartbeat, does not."""
    return (record["verb"], record["detail"]) not in _NOT_ACTIONS


def chain_digest(digest: str, line: bytes) -> str:
    """Extend the digest of a sequence of lines by one line.

    Unlike a `hashlib` object, the result is a string that a checkpoint can store.
    """
    return hashlib.sha256(digest.encode() + line).hexdigest()


def _count_with_example(tally: dict[str, Any], event: Event) -> None:
    """Add one to the tally, and keep the event's path as an example if there is room."""
    tally["count"] += 1
    if len(tally["examples"]) < MAX_EXAMPLES and event["path"] not in tally["examples"]:
        tally["examples"].append(event["path"])


def _count_for_window(window_counts: WindowCounts, event: Event) -> None:
    if event["window"] in window_counts or len(window_counts) < MAX_COUNTED_WINDOWS:
        rules = window_counts.setdefault(event["window"], {})
        tally = rules.setdefault(event["rule"], {"count": 0, "lowered": 0, "examples": []})
        tally["lowered"] += "lowered_from" in event
        _count_with_example(tally, event)


class EventGroup(NamedTuple):
    """What the events in one row of a reflection have in common. `actors` is in words, and may be empty."""

    severity: str
    rule: str
    folder: str
    actors: str


def _actors_of(event: Event) -> str:
    return abridge(describe_actors(event), MAX_ACTOR_CHARACTERS)


@dataclass
class ReflectionPeriod:
    """The counts for the next reflection, which cover the commits since the last one."""

    started: str = ""
    actions: int = 0
    severities: dict[str, int] = field(default_factory=dict)
    """The number of events of each severity."""
    rules: dict[str, int] = field(default_factory=dict)
    """The number of Warnings and Errors for each rule."""
    groups: Counter[GroupKey] = field(default_factory=Counter)
    """The number of events in each `EventGroup`. When there are too many, only `first_groups` are kept."""
    examples: dict[GroupKey, str] = field(default_factory=dict)
    """The name of the first file in each group of Warnings or Errors."""
    paths: Counter[str] = field(default_factory=Counter)
    """The number of events for each path. When there are too many paths, only the busiest are kept."""
    failures: int = 0
    """The number of failed reads and writes."""
    escalations: int = 0
    escalations_offset: int = 0
    """The length of `escalations.log` when the period began."""
    errors_digest: str = ""
    """The `chain_digest` of the lines that the period's Errors should have in `escalations.log`."""
    window_counts: WindowCounts = field(default_factory=dict)

    def count(self, event: Event) -> None:
        severity, path = event["severity"], event["path"]
        self.severities[severity] = self.severities.get(severity, 0) + 1
        if severity != "Normal":
            self.rules[event["rule"]] = self.rules.get(event["rule"], 0) + 1
        if "window" in event:
            _count_for_window(self.window_counts, event)
        folder, _, name = (path, "", "") if event["event"] == "system" else path.rpartition("/")
        key = severity, event["rule"], folder, _actors_of(event)
        if name and severity != "Normal":
            self.examples.setdefault(key, name)
        self._count_places([path] if name else [], [key])

    def restart_self_check(self, offset: int) -> None:
        """Check only the lines after this offset, since a repair has moved or replaced those before it."""
        self.escalations_offset, self.errors_digest = offset, ""

    def count_normal(self, events: list[Event]) -> None:
        """Count Normal file events. This is the fast path for those that no window covers."""
        self.severities["Normal"] = self.severities.get("Normal", 0) + len(events)
        keys = [
            ("Normal", it["rule"], it["path"].rpartition("/")[0], _actors_of(it) if "actors" in it else "")
            for it in events
        ]
        self._count_places([event["path"] for event in events], keys)

    def _count_places(self, paths: list[str], keys: list[GroupKey]) -> None:
        self.paths.update(paths)
        if len(self.paths) > MAX_COUNTED_PATHS:
            self.paths = Counter(dict(self.paths.most_common(MAX_COUNTED_PATHS // 20)))
        self.groups.update(keys)
        if len(self.groups) > MAX_COUNTED_GROUPS:
            self.groups = Counter(dict(self.first_groups(MAX_COUNTED_GROUPS // 20)))
            self.examples = {key: name for key, name in self.examples.items() if key in self.groups}

    def first_groups(self, limit: int) -> list[tuple[EventGroup, int]]:
        """Return the groups with the highest severity, and then the most events, each with its count."""
        ranks = {severity.value: severity.rank for severity in Severity}
        ranked = sorted(self.groups.items(), key=lambda item: (-ranks[item[0][0]], -item[1]))
        return [(EventGroup(*key), count) for key, count in ranked[:limit]]


@dataclass
class DayCounts:
    """The counts for a day whose summary is not written yet."""

    severities: dict[str, int] = field(default_factory=dict)
    """The number of events of each severity."""
    rules: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The Warnings and Errors, by the key "SEVERITY RULE". Each has a `count`, and `examples` of paths."""
    gaps: list[list[str]] = field(default_factory=list)
    """The gaps in coverage, each as its start, its end and its cause."""
    more_gaps: int = 0
    """The number of gaps beyond MAX_GAPS, which are only counted."""
    window_counts: WindowCounts = field(default_factory=dict)

    def count(self, event: Event) -> None:
        severity = event["severity"]
        self.severities[severity] = self.severities.get(severity, 0) + 1
        if severity != "Normal":
            tally = self.rules.setdefault(f"{severity} {event['rule']}", {"count": 0, "examples": []})
            _count_with_example(tally, event)
        if "window" in event:
            _count_for_window(self.window_counts, event)

    def add_gap(self, start: str, end: str, cause: str) -> None:
        if len(self.gaps) < MAX_GAPS:
            self.gaps.append([start, end, cause])
        else:
            self.more_gaps += 1
