"""What the ECS and OCSF forms of an event have in common."""

import os
from typing import Any

from compsuite.records.events import Event
from compsuite.records.text import quote


def summary(event: Event) -> str:
    return f"{event['event']} {quote(event['path'])}: {event['reason']}"


def extension(event: Event, name: str) -> str | None:
    """The last one, without its dot."""
    return None if event.get("type") in (None, "dir") else os.path.splitext(name)[1][1:] or None


def present(fields: dict[str, Any]) -> dict[str, Any]:
    """Both schemas leave out what is unknown, and have no null."""
    return {key: value for key, value in fields.items() if value is not None}


def rest(event: Event, mapped: frozenset[str]) -> dict[str, Any]:
    """The fields for which the schema has no place, under their own names."""
    return {key: value for key, value in event.items() if key not in mapped and value is not None}
