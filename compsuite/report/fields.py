"""Reads record fields without trusting their types, since a report is also made of a damaged ledger."""

import re
from typing import Any

from compsuite.records.times import seconds_of

_TIMESTAMP = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]{6}Z")


def is_timestamp(value: object) -> bool:
    """Whether a value is a real time, spelled as in the logs."""
    if not isinstance(value, str) or not _TIMESTAMP.fullmatch(value):
        return False
    try:
        seconds_of(value)
    except ValueError:
        return False
    return True


def dig(value: object, *keys: str) -> Any:
    """The value under these nested keys, or None if there is none."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def strings(value: object) -> list[str]:
    """The strings in a list. Any other value has none."""
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []
