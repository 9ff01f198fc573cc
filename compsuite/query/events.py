"""Reading events from the audit logs. Each is checked to have the fields and types of the format."""

import base64
import datetime
import re
from collections.abc import Iterator
from types import NoneType
from typing import cast

import orjson

from compsuite.errors import CannotWork
from compsuite.provenance.folder import LogFolder
from compsuite.query.folder import days_for
from compsuite.query.lines import LineReader, Notices
from compsuite.records import layout
from compsuite.records.fields import Event
from compsuite.records.severity import Severity

_REQUIRED = frozenset(("ts", "id", "severity", "rule", "reason", "event", "path"))
_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys((*_REQUIRED, "source", "type", "previous_path", "via", "link_target", "error"), (str,)),
    **dict.fromkeys(("sha256", "previous_sha256", "mode", "mtime"), (str, NoneType)),
    **dict.fromkeys(("size", "uid", "gid"), (int, NoneType)),
}
_SEVERITIES = frozenset(severity.value for severity in Severity)
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z")


def audit_days(folder: LogFolder, since: str | None, until: str | None) -> list[str]:
    """The days to read for a period. They include a ledger day whose audit log is gone, so that reading
    reports it.
    """
    days = folder.audit_days()
    if not days:
        raise CannotWork(f"{folder.path}: there is a ledger but no audit log. Copy the whole log folder.")
    # The newest day's audit log is created just after its first commit.
    return days_for(folder, sorted({*days, *folder.ledger_days()[:-1]}), since, until)


def read_events(folder: LogFolder, days: list[str], notices: Notices) -> Iterator[Event]:
    """The events of these days, in the order in which they were recorded."""
    for day in days:
        with LineReader(folder, name := layout.audit_name(day), notices) as lines:
            for line in lines:
                if event := parse_event(line, lines):
                    yield event
            if lines.unfinished and folder.audit_days()[-1:] != [day]:
                lines.damage("the line has no end", ahead=1)
            elif lines.unfinished:
                notices.remark(f"{folder / name}:{lines.number + 1}: left out, as it is not finished")


def parse_event(line: bytes, lines: LineReader) -> Event | None:
    """The event on the line that `lines` has just given, or None once the damage is reported."""
    try:
        return _validated(orjson.loads(line))
    except orjson.JSONDecodeError:
        lines.damage("not an audit line: it is not JSON")
    except (ValueError, TypeError) as error:
        lines.damage(f"not an audit line: {error}")
    return None


def _validated(event: object) -> Event:
    """The parsed line as an event. Raises ValueError or TypeError, with the reason, if it is none."""
    if not isinstance(event, dict):
        raise ValueError("it is not a JSON object")
    if not event.keys() >= _REQUIRED:
        raise ValueError(f"it has no `{min(_REQUIRED - event.keys())}`")
    for key, value in event.items():
        if type(value) not in _TYPES.get(key, ()) and not _is_valid_extra(key, value):
            raise ValueError(f"its `{key}` has the wrong type")
    if event["severity"] not in _SEVERITIES:
        raise ValueError("its `severity` is unknown")
    if event["event"] == "moved" and "previous_path" not in event:
        raise ValueError("it has no `previous_path`")
    _check_time(event["ts"])
    if event.get("mtime") is not None:
        _check_time(event["mtime"])
    return cast(Event, event)


def _is_valid_extra(key: str, value: object) -> bool:
    """Check a field that `_TYPES` cannot describe. An unknown one need only be printable as JSON."""
    if key == "changed":
        return isinstance(value, list) and all(isinstance(item, str) for item in value)
    if key.endswith("_b64"):
        return isinstance(value, str) and b"\0" not in base64.b64decode(value, validate=True)
    return key not in _TYPES and bool(orjson.dumps([[[value]]]))


def _check_time(text: str) -> None:
    if not _TIME.fullmatch(text):
        raise ValueError("a time in it is not of the form 2026-12-25T16:00:00.123456Z")
    datetime.datetime.fromisoformat(text)
