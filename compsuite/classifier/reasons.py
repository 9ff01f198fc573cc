"""The `reason` of a file event: what happened and who did it, why that matters, and what else it matched.

Each part has its own limit, so that a long name cannot push out the parts after it.
"""

from collections.abc import Iterator, Sequence

from compsuite.classifier.compiled_rule import CompiledRule
from compsuite.config.base_condition import Subject
from compsuite.records.actors import MAX_ACTOR_CHARACTERS, describe_actors
from compsuite.records.fields import Event
from compsuite.records.severity import Severity
from compsuite.records.text import abridge

MAX_NAME_CHARACTERS = 200
MAX_RULES_NAMED = 5

_NOUNS = {"dir": "folder", "fifo": "named pipe"}
_CHANGES = {"xattrs": "extended attributes or ACL", "mtime": "modification time", "access": "readability"}
_VALUES = (
    ("size", "size", " from {} to {} bytes"),
    ("mode", "mode", " from {} to {}"),
    ("uid", "owner", " from uid {} to uid {}"),
    ("gid", "group", " from gid {} to gid {}"),
)
"""The fields that a `modified` event also gives as `previous_FIELD`, each with its name and its wording."""


def reason_for(event: Event, winner: CompiledRule, subject: Subject, matched: Sequence[CompiledRule]) -> str:
    """The reason of an event that `winner` has won. `subject` is what that rule was tested against."""
    if winner.severity is Severity.NORMAL:
        # These lines are many and seldom read, so they are kept short.
        return winner.why(subject) or f"it was {event['event'].replace('baseline', 'found')}"
    others = [rule.name for rule in matched if rule.severity is Severity.ERROR and rule is not winner]
    parts = what_happened(event, subject.event), winner.why(subject), _also_matches(others)
    return "; ".join(filter(None, parts))


def names_of(matched: Sequence[CompiledRule]) -> list[str]:
    """An event's `matched` field: the Warning and Error rules among these. Empty unless there are several."""
    names = [rule.name for rule in matched if rule.severity is not Severity.NORMAL]
    return names if len(names) > 1 else []


def what_happened(event: Event, equivalent: Event) -> str:
    """Describe a change, as in `mode changed from 0644 to 0666 by alice with /usr/bin/chmod`.

    `equivalent` is the `modified` event that a move amounts to, or else the event itself.
    """
    kind, actors = event["event"], abridge(describe_actors(event), MAX_ACTOR_CHARACTERS)
    by = f" by {actors}" if actors else ""
    if kind == "modified":
        return _describe_changes(event, by)
    noun = ("short-lived " if "transient" in event else "") + _NOUNS.get(event["type"], event["type"])
    if kind == "baseline":
        return f"{noun} found when watching began"
    if kind != "moved":
        return f"{noun} {kind}{by}"
    moved = f"{noun} {_describe_move(event)}{by}"
    if equivalent["event"] == "modified":
        return f"{moved}, in place of another: {_describe_changes(equivalent, '')}"
    return moved + (", in place of another" if "replaced_sha256" in event else "")


def _describe_move(event: Event) -> str:
    if "previous_path" not in event:
        return "moved"  # `explain` supposes a move without an old name.
    folder, _, name = event["previous_path"].rpartition("/")
    if folder == event["path"].rpartition("/")[0]:
        return f"renamed from {abridge(name, MAX_NAME_CHARACTERS)}"
    return f"moved from {abridge(event['previous_path'], MAX_NAME_CHARACTERS)}"


def _describe_changes(event: Event, by: str) -> str:
    changes = list(_changes(event))
    if "written" in event["changed"]:
        phrases = [f"written to and put back as it was{by}"]
    else:
        name, values = changes.pop(0) if changes else ("file", "")
        phrases = [f"{name} changed{values}{by}"]
    return ", ".join(phrases + [name + (values or " changed") for name, values in changes])


def _changes(event: Event) -> Iterator[tuple[str, str]]:
    """Each thing that has changed, with its old and new value in words if the event has them."""
    changed, told = event["changed"], {"content", "written"}
    if "link_target" in event and "content" in changed:
        yield "link target", f" to {abridge(event['link_target'], MAX_NAME_CHARACTERS)}"
    elif "content" in changed:
        yield "content", ""
    for field, name, words in _VALUES:
        if (old := event.get(f"previous_{field}")) is not None and (
            field != "size" or event["type"] == "file"
        ):
            told.add("owner" if name == "group" else name)
            yield name, words.format(old, event.get(field))
    if "previous_flags" in event:
        told.add("flags")
        before, after = (" and ".join(it) or "none" for it in (event["previous_flags"], event["flags"]))
        yield "flags", f" from {before} to {after}"
    if "content" in changed:
        told.add("mtime")  # It goes without saying.
    yield from ((_CHANGES.get(change, change), "") for change in changed if change not in told)


def _also_matches(names: list[str]) -> str:
    if not names:
        return ""
    more = f" and {len(names) - MAX_RULES_NAMED} more" if len(names) > MAX_RULES_NAMED else ""
    return (
        f"it also matches the Error rule{'s' * (len(names) > 1)} {', '.join(names[:MAX_RULES_NAMED])}{more}"
    )
