"""The acceptance criteria of findings: what must be true again once an Error has been put right.

They are derived here from the Error's event. `findings/criteria.py` checks them against the disk.
"""

import stat
from collections.abc import Mapping
from typing import Any, Literal, cast

from compsuite.records.fields import Event, Record, pick
from compsuite.records.text import get_name, put_name
from compsuite.state.sinks import FORMER_MARK

Criterion = dict[str, Any]
"""All that must hold for one `subject`, which is a path or a sink's name.

test: the main requirement. The test `attributes` has none but those below.
sha256: with the test `back`, the file must have this hash. With `gone`, it may stay if it has.
mode, uid, gid: a file that is there must have this owner, and no mode bit beyond these. All three are None if
    the event does not say what they were.
exact: it must have the very mode.
not_world_writable: whatever the mode was, the file must not be world-writable.
"""

Violation = Literal["presence", "owner", "change", "other", "readable", "not-setuid", "not-world-writable"]
"""What a rule objects to, which decides the criteria of its Errors.

`presence` means that the file exists, `owner` that it exists with such an owner, and `change` that it
changed. `other` is something that cannot be undone, such as a rate. The rest are for rules about a fact, and
name the test that undoes it.
"""

ATTRIBUTES = ("mode", "uid", "gid")
NOT_WORLD_WRITABLE = {"not_world_writable": True}
_UNKNOWN_ATTRIBUTES = dict.fromkeys(ATTRIBUTES)
_TEST_BY_FACTS: dict[frozenset[str], Violation] = {
    frozenset({"unreadable"}): "readable",
    frozenset({"setuid"}): "not-setuid",
    frozenset({"setuid", "world-writable"}): "not-setuid",
    frozenset({"world-writable"}): "not-world-writable",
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
    """Return the key under which a finding keeps a criterion."""
    return str(criterion.get("subject_b64") or criterion["subject"])


def add_criterion(criteria: dict[str, Criterion], later: Criterion) -> None:
    """Add a criterion, or merge it into the one that its subject has.

    The earlier one describes the state before all of the Errors. So the later one only fills in what that
    leaves open, as when a `chmod` is followed by an edit.
    """
    first = criteria.setdefault(key := subject_key(later), later)
    if first is not later:
        main = pick(later, ("test", "sha256")) if first["test"] == "attributes" else {}
        # If the earlier mode was world-writable, the file is not asked to have that very mode.
        fields = ATTRIBUTES if "not_world_writable" in first else (*ATTRIBUTES, "exact")
        criteria[key] = pick(later, fields) | first | main


def lacks_attributes(criterion: Criterion) -> bool:
    """Whether the criterion asks for an earlier mode and owner that its event did not give."""
    return criterion.get("mode", "") is None


def violation_of(rule: dict[str, Any]) -> Violation:
    """Work out from a rule's conditions what it objects to."""
    if "more_than" in rule or "silent_seconds" in rule or rule["name"] == "classifier-failed":
        return "other"
    if test := _TEST_BY_FACTS.get(frozenset(rule.get("when", ()))):
        return test
    if "baseline" in rule.get("events", ()) and "deleted" not in rule["events"]:
        return "owner" if "except_owners" in rule else "presence"
    return "change"


def criteria_of_error(
    record: Record, violation: Violation, before: Event | None = None
) -> tuple[list[Criterion], bool]:
    """Return the criteria for an Error's CLASSIFY record, and whether they cover it in full.

    If a rate rule won the event and another Error rule matched too, the event gets the criteria of that other
    rule. They do not cover it in full, since no criterion can test a rate.
    """
    if "violation" in record:
        return criteria_for(record["event"], cast(Violation, record["violation"]), before), False
    criteria = criteria_for(record["event"], violation, before)
    return criteria, is_fully_testable(record["event"], violation, criteria)


def criteria_for(event: Event, violation: Violation, before: Event | None = None) -> list[Criterion]:
    """Return the criteria for one Error. The list is empty if only a person can tell that it is put right.

    `before` describes what was recorded at the event's path until then, if the caller has looked that up.
    """
    kind, path = event["event"], get_name(event, "path")
    if kind == "system":
        if event["rule"] in ("sink-failing", "sink-stuck") and "sink" in event:
            return delivery_criteria(event["sink"])
        return [new_criterion("listable", path)] if event["rule"] == "root-lost" else []
    if violation == "other":
        return []
    if violation in _TEST_BY_FACTS.values() and kind != "deleted":
        return [_fact_undone(path, event, violation)]
    if violation == "owner":
        violation = "change" if "owner" in event.get("changed", ()) else "presence"
    if violation == "presence" and kind == "modified" and "content" in event["changed"]:
        earlier = _earlier_attributes(event, before) if event.get("previous_sha256") else {}
        return [new_criterion("gone", path, sha256=event.get("previous_sha256"), **earlier)]
    if violation == "presence" or kind in ("baseline", "created"):
        return [new_criterion("gone", path)]
    if kind == "moved" and "replaced_sha256" in event:
        replaced = _attributes(event, before or _UNKNOWN_ATTRIBUTES)
        return _restored(path, event, event["replaced_sha256"], replaced)
    if kind == "moved":
        old_path = get_name(event, "previous_path")
        return [
            *_restored(old_path, event, event["sha256"], _attributes(event, event)),
            new_criterion("gone", path),
        ]
    if kind == "deleted":
        return _restored(path, event, event["sha256"], _attributes(event, event))
    earlier = _earlier_attributes(event, before)
    if "content" in event["changed"] and event.get("previous_sha256"):
        return _restored(path, event, event["previous_sha256"], earlier)
    return [new_criterion("attributes", path, **earlier)] if {"mode", "owner"} & {*event["changed"]} else []


def is_fully_testable(event: Event, violation: Violation, criteria: list[Criterion]) -> bool:
    """Whether the criteria of an Error cover all that it changed, its mtime aside."""
    if not criteria or any(map(lacks_attributes, criteria)):
        return False
    first, changed = criteria[0], event.get("changed", ())
    if event["event"] == "moved" and violation == "change":
        # Without a hash, nothing shows that the file is back under its old name.
        return bool(first["test"] != "gone")
    # A criterion without attributes asks for no earlier state, so what else has changed does not matter.
    return "mode" not in first or not (
        "xattrs" in changed or "flags" in changed or ("content" in changed and "sha256" not in first)
    )


def _fact_undone(path: str, event: Event, test: str) -> Criterion:
    """Return the criterion that a fact no longer holds. Opening the file to everybody does not meet it."""
    is_file = event.get("type") == "file"
    if test == "not-world-writable" or (test == "not-setuid" and not is_file):
        return new_criterion("not-world-writable", path)
    return new_criterion(test, path) | (NOT_WORLD_WRITABLE if is_file else {})


def _earlier_attributes(event: Event, before: Event | None) -> dict[str, Any]:
    """Return the fields of a criterion that ask for the mode and owner from before a `modified` event."""
    changed = event["changed"]
    previous = {name.removeprefix("previous_"): value for name, value in event.items() if "previous_" in name}
    # Version 0.1.0 recorded that the mode or the owner had changed, but not from what.
    is_told = ("mode" not in changed or "mode" in previous) and (
        "owner" not in changed or "uid" in previous or "gid" in previous
    )
    earlier = {**event, **previous} if is_told else before or _UNKNOWN_ATTRIBUTES
    return _attributes(event, earlier, is_exact="mode" in changed)


def _attributes(event: Event, earlier: Mapping[str, Any], is_exact: bool = False) -> dict[str, Any]:
    """Return the fields of a criterion that ask for the mode and owner in `earlier`.

    A file that anyone may change again is not put right, even if it was so before.
    """
    fields: dict[str, Any] = pick(earlier, ATTRIBUTES)
    if event["type"] == "file" and int(fields.get("mode") or "0", 8) & stat.S_IWOTH:
        return fields | NOT_WORLD_WRITABLE
    return fields | ({"exact": True} if is_exact else {})


def _restored(path: str, event: Event, old_hash: str | None, attributes: dict[str, Any]) -> list[Criterion]:
    """Return the criterion that a path is back as it was. If its old hash is unknown, there is none."""
    if event["type"] == "dir" and "transient" not in event:
        return [new_criterion("folder", path, **attributes)]
    return [new_criterion("back", path, sha256=old_hash, **attributes)] if old_hash else []
