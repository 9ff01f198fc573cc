"""The counts behind reflections and daily summaries. All are bounded."""

import hashlib
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

from compsuite.records.events import Event
from compsuite.records.record import Record

MAX_COUNTED_PATHS = 2000
MAX_EXAMPLES = 5
MAX_GAPS = 200
MAX_COUNTED_WINDOWS = 500

WindowCounts = dict[str, dict[str, dict[str, Any]]]
"""By the id of a window for planned changes, and then by rule: a `count`, those `lowered`, and `examples`."""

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
    return (record["verb"], record["detail"]) not in _NOT_ACTIONS


def chain_digest(digest: str, line: bytes) -> str:
    """A digest of a sequence of lines that, unlike a running hash, can be saved and resumed."""
    return hashlib.sha256(digest.encode() + line).hexdigest()


def _count_in(group: dict[str, Any], event: Event) -> None:
    group["count"] += 1
    if len(group["examples"]) < MAX_EXAMPLES and event["path"] not in group["examples"]:
        group["examples"].append(event["path"])


def _count_covered(covered: WindowCounts, event: Event) -> None:
    if event["window"] in covered or len(covered) < MAX_COUNTED_WINDOWS:
        rules = covered.setdefault(event["window"], {})
        group = rules.setdefault(event["rule"], {"count": 0, "lowered": 0, "examples": []})
        group["lowered"] += "lowered_from" in event
        _count_in(group, event)


@dataclass
class ReflectionPeriod:
    """The commits since the last reflection."""

    started: str = ""
    actions: int = 0
    severities: dict[str, int] = field(default_factory=dict)
    rules: dict[str, int] = field(default_factory=dict)
    """Of Warnings and Errors."""
    paths: dict[str, int] = field(default_factory=dict)
    failures: int = 0
    escalations: int = 0
    escalations_offset: int = 0
    """The length of `escalations.log` when the window began."""
    errors_digest: str = ""
    """Of the lines that the window's Errors should have in `escalations.log`."""
    covered: WindowCounts = field(default_factory=dict)

    def count(self, event: Event) -> None:
        severity, path = event["severity"], event["path"]
        self.severities[severity] = self.severities.get(severity, 0) + 1
        if severity != "Normal":
            self.rules[event["rule"]] = self.rules.get(event["rule"], 0) + 1
        if "window" in event:
            _count_covered(self.covered, event)
        self._count_paths([path])

    def count_normal(self, paths: list[str]) -> None:
        """Normal events that no window covers."""
        self.severities["Normal"] = self.severities.get("Normal", 0) + len(paths)
        self._count_paths(paths)

    def _count_paths(self, paths: list[str]) -> None:
        counts = self.paths
        for path in paths:
            counts[path] = counts.get(path, 0) + 1
        if len(counts) > MAX_COUNTED_PATHS:
            self.paths = dict(self.busiest(MAX_COUNTED_PATHS // 20))

    def busiest(self, most: int) -> list[tuple[str, int]]:
        return sorted(self.paths.items(), key=itemgetter(1), reverse=True)[:most]


@dataclass
class DayCounts:
    """A day whose summary is not written yet."""

    severities: dict[str, int] = field(default_factory=dict)
    rules: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By "SEVERITY RULE", for Warnings and Errors: a `count`, and `examples` of paths."""
    gaps: list[list[str]] = field(default_factory=list)
    """Each is a start, an end and a cause."""
    more_gaps: int = 0
    covered: WindowCounts = field(default_factory=dict)

    def count(self, event: Event) -> None:
        severity = event["severity"]
        self.severities[severity] = self.severities.get(severity, 0) + 1
        if severity != "Normal":
            group = self.rules.setdefault(f"{severity} {event['rule']}", {"count": 0, "examples": []})
            _count_in(group, event)
        if "window" in event:
            _count_covered(self.covered, event)

    def add_gap(self, start: str, end: str, cause: str) -> None:
        if len(self.gaps) < MAX_GAPS:
            self.gaps.append([start, end, cause])
        else:
            self.more_gaps += 1
