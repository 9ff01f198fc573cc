"""Acceptance criteria: what must be true again once an Error has been put right."""

from typing import Any, Literal

from compsuite.records.events import Event
from compsuite.records.text import get_name, put_name

Criterion = dict[str, Any]
"""A `test`, its `subject` (a path or a sink's name), and the `sha256` with which the file may be there."""

Violation = Literal["presence", "change", "other", "readable", "not-setuid", "not-world-writable"]
"""What a rule objects to: that a file is there, that it changed, what cannot be undone, such as a rate, or
a fact that has a test of its own."""

_OWN_TESTS: dict[str, Violation] = {
    "unreadable": "readable",
    "setuid": "not-setuid",
    "world-writable": "not-world-writable",
}


def criterion(test: str, subject: str, **fields: Any) -> Criterion:
    made: Criterion = {"test": test}
    put_name(made, "subject", subject)
    return made | fields


def key_of(wanted: Criterion) -> str:
    """Of the criteria for one subject the first counts: it describes the state before all the Errors."""
    return str(wanted.get("subject_b64") or wanted["subject"])


def violation_of(rule: dict[str, Any]) -> Violation:
    if "more_than" in rule or "silent_seconds" in rule or rule["name"] == "classifier-failed":
        return "other"
    events, facts = rule.get("events", ()), rule.get("when", ())
    if len(facts) == 1 and facts[0] in _OWN_TESTS:
        return _OWN_TESTS[facts[0]]
    return "presence" if "baseline" in events and "deleted" not in events else "change"


def criteria_for(event: Event, violation: Violation) -> list[Criterion]:
    """None if only a person can judge."""
    kind, path = event["event"], get_name(event, "path")
    if kind == "system":
        if event["rule"] == "sink-failing" and "sink" in event:
            return [criterion("delivered", event["sink"])]
        return [criterion("listable", path)] if event["rule"] == "root-lost" else []
    if violation == "other":
        return []
    if violation in _OWN_TESTS.values() and kind != "deleted":
        return [criterion(violation, path)]
    if violation == "presence" and kind == "modified" and "content" in event["changed"]:
        return [criterion("gone", path, sha256=event.get("previous_sha256"))]
    if violation == "presence" or kind in ("baseline", "created"):
        return [criterion("gone", path)]
    if kind == "moved" and "replaced_sha256" in event:
        return _back(path, event, "replaced_sha256")
    if kind == "moved":
        return [*_back(get_name(event, "previous_path"), event, "sha256"), criterion("gone", path)]
    if kind == "deleted":
        return _back(path, event, "sha256")
    return _back(path, event, "previous_sha256") if "content" in event["changed"] else []


def _back(path: str, event: Event, field: str) -> list[Criterion]:
    if event["type"] == "dir" and "transient" not in event:
        return [criterion("folder", path)]
    return [criterion("back", path, sha256=event[field])] if event.get(field) else []
