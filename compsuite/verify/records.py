"""Ledger records as the checks see them: parsed, and of a known shape."""

import re
from datetime import UTC, datetime
from typing import Any

import orjson

from compsuite.verify.report import quote

NO_HASH = "0" * 64
Record = dict[str, Any]
Entry = tuple[int, bytes, Record]
"""A line's number, its bytes and its record."""

_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]{6}Z")
_SHAPES: dict[str, dict[str, type]] = {
    "SEAL": {"ts": str, "commit": int, "key": str},
    "WRITE": {"target": str, "sha256": str, "bytes": int},
    "REFLECT": {"target": str},
    "RETAIN": {"day": str, "target": str, "last_commit": int, "last_hash": str},
}
SHAPED_VERBS = frozenset(_SHAPES)


def wrote_file(write: Record) -> bool:
    return write.get("error") is None and not write["target"].startswith("sink:")


def parse(line: bytes) -> Record | None:
    try:
        record = orjson.loads(line)
    except orjson.JSONDecodeError:
        return None
    return record if type(record) is dict else None


def is_too_deep(record: Record) -> bool:
    """Whether comparing or printing its values could exhaust the stack. orjson writes at most 255 levels."""
    try:
        orjson.dumps(record)
    except orjson.JSONEncodeError:
        return True
    return False


def misshapen(verb: str, record: Record) -> str | None:
    """The field, of those that the checks compute with, that is missing or of the wrong kind."""
    shape = _SHAPES[verb]
    if verb == "WRITE":
        if type(record.get("target")) is str and not wrote_file(record):
            return None
        if record.get("offset") is not None:
            shape = {**shape, "offset": int}
    elif verb == "RETAIN" and record.get("detail") != "prune":
        return None
    for name, kind in shape.items():
        value = record.get(name)
        if type(value) is not kind or (type(value) is int and not 0 <= value <= 1 << 53):
            return f"{name} is {quote(value)}"
    if verb == "SEAL" and seconds(record["ts"]) is None:
        return f"ts is {quote(record['ts'])}"
    return None


def seconds(ts: object) -> float | None:
    """A timestamp as Unix time, if it is one."""
    if not isinstance(ts, str) or not _TIME.fullmatch(ts):
        return None
    try:
        return datetime.fromisoformat(ts).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None


def dig(value: object, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def strings(value: object) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def number(value: object) -> float | None:
    return value if isinstance(value, int | float) else None
