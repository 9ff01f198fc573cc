"""Events: the `event` object of a CLASSIFY record, and the way to and from an index entry."""

import stat
from functools import lru_cache
from typing import Any, NamedTuple

from compsuite.records.entry import (
    CONTENT_FACTS,
    NO_XATTRS,
    PLAIN,
    TYPE_NAMES,
    UNTRUSTED_CTIME,
    Entry,
    pack,
    type_of,
)
from compsuite.records.severity import Severity
from compsuite.records.text import as_text, get_name, put_name
from compsuite.records.times import timestamp

Event = dict[str, Any]

FILE_EVENTS = ("baseline", "created", "modified", "moved", "deleted")
SYSTEM_EVENTS = {
    "root-lost": Severity.ERROR,
    "log-unwritable": Severity.ERROR,
    "log-altered": Severity.ERROR,
    "ledger-damaged": Severity.ERROR,
    "checkpoint-damaged": Severity.ERROR,
    "key-changed": Severity.ERROR,
    "record-rejected": Severity.ERROR,
    "config-invalid": Severity.ERROR,
    "coverage-reduced": Severity.ERROR,
    "test-alert": Severity.ERROR,
    "events-lost": Severity.WARNING,
    "watch-limit": Severity.WARNING,
    "coverage-gap": Severity.WARNING,
    "unclean-stop": Severity.WARNING,
    "checkpoint-missing": Severity.WARNING,
    "config-changed": Severity.WARNING,
    "clock-stepped": Severity.WARNING,
    "sink-failing": Severity.WARNING,
    "root-restored": Severity.NORMAL,
}
_TYPE_BITS = {name: bits for bits, name in TYPE_NAMES.items()}
_CONTENTS = {fact: content for content, fact in CONTENT_FACTS.items()}


class Equivalent(NamedTuple):
    """The event that a `moved` amounts to, and whose rules apply to it as well."""

    event: Event
    """`modified` if the move replaced a recorded file; `created` if it ended a save under a new name."""
    facts: tuple[str, ...]
    age: int
    judged_as: str | None
    """The name under which the file was recorded as created. A rule that matched then does not again."""


def file_event(kind: str, path: str, source: str, entry: Entry) -> Event:
    """An event that the classifier has yet to give a severity, a rule and a reason."""
    mode, size, mtime_ns, _, _, uid, gid, _, _, sha256, _, link_target, _, _ = entry
    type_name, digits = _spelled(mode)
    event: Event = {
        "severity": None,
        "rule": None,
        "reason": None,
        "event": kind,
        "path": path,
        "source": source,
        "type": type_name,
        "sha256": None if sha256 is None else sha256.hex(),
        "size": size,
        "mode": digits,
        "uid": uid,
        "gid": gid,
        "mtime": timestamp(mtime_ns),
    }
    if not path.isascii():
        put_name(event, "path", path)
    if link_target is not None:
        put_name(event, "link_target", link_target)
    return event


@lru_cache(maxsize=256)
def _spelled(mode: int) -> tuple[str, str]:
    return type_of(mode), f"{stat.S_IMODE(mode):04o}"


def transient_event(kind: str, path: str, source: str, is_dir: bool) -> Event:
    """An event for something that left before it could be looked at."""
    bare = Entry(stat.S_IFDIR if is_dir else stat.S_IFREG, 0, 0, 0, 0, 0, 0)
    unknown = dict.fromkeys(("size", "mode", "uid", "gid", "mtime"))
    return file_event(kind, path, source, bare) | unknown | {"transient": True}


def system_event(rule: str, path: str, source: str, reason: str) -> Event:
    """Under the name of a `silent_seconds` rule it gets its severity from the classifier."""
    event: Event = {
        "severity": SYSTEM_EVENTS.get(rule, Severity.NORMAL).value,
        "rule": rule,
        "reason": as_text(reason),
        "event": "system",
        "path": path,
        "source": source,
    }
    put_name(event, "path", path)
    return event


def state_of(entry: Entry) -> dict[str, Any]:
    """What the index holds of an entry beyond its audit line."""
    state: dict[str, Any] = {"inode": str(entry.inode), "mtime_ns": str(entry.mtime_ns), "since": entry.since}
    if entry.ctime_ns != UNTRUSTED_CTIME:
        state["ctime_ns"] = str(entry.ctime_ns)
    if entry.xattrs != NO_XATTRS:
        state["xattrs"] = entry.xattrs.hex()
    if entry.content:
        state["content"] = CONTENT_FACTS[entry.content]
    if entry.unreadable:
        state["unreadable"] = True
    if stat.S_ISCHR(entry.mode):
        state["character"] = True
    if entry.is_new:
        state["new"] = True
    return state


def packed_entry_of(event: Event) -> bytes:
    """The entry that a file event leaves at its path."""
    state = event.get("state")
    if state is None:
        return Entry(_TYPE_BITS[event["type"]], 0, 0, UNTRUSTED_CTIME, 0, 0, 0).pack()
    sha256 = event["sha256"]
    return pack(
        _mode(event["type"], event["mode"], "character" in state),
        event["size"],
        int(state["mtime_ns"]),
        int(state.get("ctime_ns", UNTRUSTED_CTIME)),
        int(state["inode"]),
        event["uid"],
        event["gid"],
        state["since"],
        "unreadable" in state,
        sha256 and bytes.fromhex(sha256),
        bytes.fromhex(state["xattrs"]) if "xattrs" in state else NO_XATTRS,
        get_name(event, "link_target") if "link_target" in event else None,
        _CONTENTS[state["content"]] if "content" in state else PLAIN,
        "new" in state or event.get("event") == "created",
    )


@lru_cache(maxsize=256)
def _mode(type_name: str, digits: str, is_character: bool) -> int:
    return (stat.S_IFCHR if is_character else _TYPE_BITS[type_name]) | int(digits, 8)


def refreshed(entry: Entry, state: dict[str, Any]) -> Entry:
    """The entry after a look that found a new inode or new times, but no event."""
    return entry._replace(
        inode=int(state["inode"]),
        mtime_ns=int(state["mtime_ns"]),
        ctime_ns=int(state.get("ctime_ns", UNTRUSTED_CTIME)),
    )
