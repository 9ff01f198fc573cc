"""Reading events from audit lines. Each is checked to have the fields and types of the format."""

import base64
import datetime
import re
from collections.abc import Callable, Iterator
from types import NoneType
from typing import cast

import orjson

from compsuite.provenance.folder import LogFolder
from compsuite.query.audit_lines import AuditLines
from compsuite.query.lines import Notices
from compsuite.records.actors import are_actors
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


def read_events(folder: LogFolder, since: str | None, until: str | None, notices: Notices) -> Iterator[Event]:
    """The events of the days that a period needs, in the order in which they were recorded."""
    return parse_events(AuditLines(folder, since, until, notices))


def parse_events(lines: AuditLines, is_wanted: Callable[[bytes], bool] | None = None) -> Iterator[Event]:
    """The events on the wanted lines, or on all. A line that holds none is reported as damage."""
    for line in filter(is_wanted, lines):
        try:
            event = _validated(orjson.loads(line))
        except orjson.JSONDecodeError:
            lines.damage("not an audit line: it is not JSON")
        except (ValueError, TypeError) as error:
            lines.damage(f"not an audit line: {error}")
        else:
            yield event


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
    if key in ("changed", "matched", "flags", "previous_flags"):
        return isinstance(value, list) and all(isinstance(item, str) for item in value)
    if key == "actors":
        return are_actors(value)
    if key.endswith("_b64"):
        return isinstance(value, str) and b"\0" not in base64.b64decode(value, validate=True)
    return key not in _TYPES and bool(orjson.dumps([[[value]]]))


def _check_time(text: str) -> None:
    if not _TIME.fullmatch(text):
        raise ValueError("a time in it is not of the form 2026-12-25T16:00:00.123456Z")
    datetime.datetime.fromisoformat(text)
