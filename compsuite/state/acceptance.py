"""The acceptance criteria of findings: what must be true again once an Error has been put right.

They are derived here from the Error's event. `findings/criteria.py` checks them against the disk.
"""

from typing import Any, Literal

from compsuite.records.fields import Event
from compsuite.records.text import get_name, put_name
from compsuite.state.sinks import FORMER_MARK

Criterion = dict[str, Any]
"""One criterion: the name of a `test`, its `subject` (a path or a sink's name), and perhaps a `sha256`.

With the test `back`, the file must have that hash. With `gone`, it may stay if it has that hash.
"""

Violation = Literal["presence", "change", "other", "readable", "not-setuid", "not-world-writable"]
"""What a rule objects to, which decides the criteria of its Errors.

`presence` means that the file exists, and `change` that it changed. `other` is something that cannot be
undone, such as a rate. The rest are for rules about a single fact, and name the test that undoes it.
"""

_TEST_BY_FACT: dict[str, Violation] = {
    "unreadable": "readable",
    "setuid": "not-setuid",
    "world-writable": "not-world-writable",
}


def new_criterion(test: str, subject: str, **fields: Any) -> Criterion:
    """Make a criterion. The subject keeps its exact bytes, as any stored file name does."""
    criterion: Criterion = {"test": test}
    put_name(criterion, "subject", subject)
    return criterion | fields


def delivery_criteria(sink: str) -> list[Criterion]:
    """Return the criterion that a sink has caught up. A former sink has none, since it is soon forgotten."""
    return [] if FORMER_MARK in sink else [new_criterion("delivered", sink)]


def subject_key(criterion: Criterion) -> str:
    """Return the key under which a finding keeps a criterion.

    It keeps only the first one for each subject, since that describes the state before all of its Errors.
    """
    return str(criterion.get("subject_b64") or criterion["subject"])


def violation_of(rule: dict[str, Any]) -> Violation:
    """Work out from a rule's conditions what it objects to."""
    if "more_than" in rule or "silent_seconds" in rule or rule["name"] == "classifier-failed":
        return "other"
    events, facts = rule.get("events", ()), rule.get("when", ())
    if len(facts) == 1 and facts[0] in _TEST_BY_FACT:
        return _TEST_BY_FACT[facts[0]]
    return "presence" if "baseline" in events and "deleted" not in events else "change"


def criteria_for(event: Event, violation: Violation) -> list[Criterion]:
    """Return the criteria for one Error. The list is empty if only a person can tell that it is put right."""
    kind, path = event["event"], get_name(event, "path")
    if kind == "system":
        if event["rule"] in ("sink-failing", "sink-stuck") and "sink" in event:
            return delivery_criteria(event["sink"])
        return [new_criterion("listable", path)] if event["rule"] == "root-lost" else []
    if violation == "other":
        return []
    if violation in _TEST_BY_FACT.values() and kind != "deleted":
        return [new_criterion(violation, path)]
    if violation == "presence" and kind == "modified" and "content" in event["changed"]:
        return [new_criterion("gone", path, sha256=event.get("previous_sha256"))]
    if violation == "presence" or kind in ("baseline", "created"):
        return [new_criterion("gone", path)]
    if kind == "moved" and "replaced_sha256" in event:
        return _restored(path, event, "replaced_sha256")
    if kind == "moved":
        return [
            *_restored(get_name(event, "previous_path"), event, event["sha256"]),
            new_criterion("gone", path),
        ]
    if kind == "deleted":
        return _restored(path, event, event["sha256"])
    return _restored(path, event, event.get("previous_sha256")) if "content" in event["changed"] else []


def _restored(path: str, event: Event, old_hash: str | None) -> list[Criterion]:
    """Return the criterion that a path is back as it was. If its old hash is unknown, there is none."""
    if event["type"] == "dir" and "transient" not in event:
        return [new_criterion("folder", path)]
    return [new_criterion("back", path, sha256=old_hash)] if old_hash else []
