"""Audit lines and escalation lines: pure functions of a commit's records."""

from collections.abc import Iterable

from compsuite.records.events import Event
from compsuite.records.record import Record
from compsuite.records.text import dumps_lines, quote


def audit_fields(record: Record, ts: str) -> Event:
    """The audit line of a CLASSIFY record, as an object."""
    fields = {"ts": ts, "id": record["action_id"], **record["event"]}
    fields.pop("state", None)
    return fields


def event_line(record: Record, ts: str) -> str:
    """A CLASSIFY record as one line of text. For an Error this is its escalation line."""
    event = record["event"]
    return (
        f"{ts} {event['severity'].upper()} {event['rule']} {event['event']} "
        f"{quote(event['path'])} {quote(event['reason'])} id={record['action_id']}\n"
    )


def escalated(records: list[Record]) -> Iterable[Record]:
    """The CLASSIFY records for which the gate opened. An ESCALATE directly follows its cause."""
    return (records[at - 1] for at, record in enumerate(records) if record["verb"] == "ESCALATE")


def audit_lines(records: list[Record], ts: str) -> bytes:
    return dumps_lines(audit_fields(record, ts) for record in records if record["verb"] == "CLASSIFY")


def escalation_lines(records: list[Record], ts: str) -> bytes:
    return "".join(event_line(record, ts) for record in escalated(records)).encode()


def appended_bytes(detail: str, records: list[Record], ts: str) -> bytes:
    """What the append with this `detail` writes for a commit."""
    if detail == "newline":
        return b"\n"
    return audit_lines(records, ts) if detail == "audit" else escalation_lines(records, ts)
