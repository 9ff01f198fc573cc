"""Checks what a commit's events require: an audit line for each, and an escalation for exactly the Errors."""

import re
from collections.abc import Callable, Iterator
from itertools import zip_longest

import orjson

from compsuite.verify.commits import ParsedCommit
from compsuite.verify.records import LedgerLine, Record, dig, parse
from compsuite.verify.report import Criterion, Report, quote

_STRING = rb'("(?:[^"\\]|\\.)*+")'
_ESCALATION_LINE = re.compile(rb"(\S+) ERROR (.+?) (\S+) %b %b id=(\S+)\n" % (_STRING, _STRING))
_ESCALATION_FIELDS = ("ts", "rule", "event", "path", "reason", "id")
_COPIED_FIELDS = {"cause": "action_id", "target": "target", "severity": "severity", "detail": "detail"}
"""Each field of an ESCALATE record, and the field of the CLASSIFY record that it must equal."""

LineDifference = tuple[int, str, str]
"""The index of a line among those of one WRITE, what was expected there, and what was found."""


def check_escalate_records(commit: ParsedCommit, report: Report) -> list[LedgerLine]:
    """Check that an ESCALATE record directly follows each Error and nothing else, and return the Errors."""
    errors = []
    for classify in commit.by_verb["CLASSIFY"]:
        line, _, record = classify
        event, severity = record.get("event"), record.get("severity")
        in_event = event.get("severity") if type(event) is dict else None
        if in_event != severity or severity not in ("Normal", "Warning", "Error"):
            expected = "one known severity on the record and its event"
            report.fail(
                Criterion.ESCALATIONS, commit.file, line, expected, f"{quote(severity)}, {quote(in_event)}"
            )
        if severity == "Error" or in_event == "Error":
            errors.append(classify)
    escalates = {line: record for line, _, record in commit.by_verb["ESCALATE"]}
    for line, _, record in errors:
        escalate = escalates.pop(line + 1, None)
        if found := _escalate_mismatch(escalate, record):
            expected = f"an ESCALATE record for the Error {quote(record.get('action_id'))}"
            report.fail(Criterion.ESCALATIONS, commit.file, line, expected, found)
    for line, escalate in escalates.items():
        found = f"one for {quote(escalate.get('cause'))}, which is not an Error just before it"
        report.fail(Criterion.ESCALATIONS, commit.file, line, "no ESCALATE record", found)
    return errors


def _escalate_mismatch(escalate: Record | None, cause: Record) -> str | None:
    """What is wrong with the ESCALATE record of an Error, if anything."""
    if escalate is None:
        return "none"
    for name, source in _COPIED_FIELDS.items():
        if escalate.get(name) != cause.get(source):
            return f"one whose {name} is {quote(escalate.get(name))}"
    return None


def audit_differences(commit: ParsedCommit, data: bytes, sha256: str) -> Iterator[LineDifference]:
    """Where the audit lines in `data`, whose hash is `sha256`, differ from the commit's events."""
    # Equal hashes are the usual case. Otherwise the values are compared, as key order and spacing are free.
    if sha256 != commit.audit_hash:
        yield from _differences(commit.events(), data, "audit line", parse, _audit_fields)


def escalation_differences(errors: list[LedgerLine], data: bytes, _sha256: str) -> Iterator[LineDifference]:
    """Where the escalation lines in `data` differ from the Errors."""

    def fields(record: Record) -> Record:
        return {name: _audit_fields(record).get(name) for name in _ESCALATION_FIELDS}

    return _differences(errors, data, "escalation line", _parse_escalation, fields)


def _differences(
    events: list[LedgerLine],
    data: bytes,
    kind: str,
    read: Callable[[bytes], Record | None],
    fields: Callable[[Record], Record],
) -> Iterator[LineDifference]:
    """Compare each line, as parsed by `read`, with the `fields` of its event's record.

    This stops at the first line that belongs to another event, since all later ones would be out of step.
    """
    *complete, rest = data.split(b"\n", len(events))
    lines = [line + b"\n" for line in complete] + ([rest] if rest else [])
    for index, (event, line) in enumerate(zip_longest(events, lines)):
        if event is None:
            yield index, "no further line in this commit", quote(line)
            return
        expected = fields(event[2])
        found = read(line) if line and line.endswith(b"\n") else None
        if found is None:
            yield index, f"the {kind} of {quote(expected['id'])}", quote(line)
            return
        if found != expected:
            name = next(
                key for key in ("id", *expected, *found) if found.get(key, ...) != expected.get(key, ...)
            )
            yield (
                index,
                f"{quote(name)} {quote(expected.get(name))}, as in the ledger",
                quote(found.get(name)),
            )
            if name == "id":
                return


def _audit_fields(record: Record) -> Record:
    """The fields that the audit line of a CLASSIFY record must have."""
    event = dig(record, "event")
    fields = {name: value for name, value in event.items() if name != "state"} if type(event) is dict else {}
    return {"ts": record.get("ts"), "id": record.get("action_id"), **fields}


def _parse_escalation(line: bytes) -> Record | None:
    match = _ESCALATION_LINE.fullmatch(line)
    if not match:
        return None
    try:
        values = [orjson.loads(part) if part[:1] == b'"' else part.decode() for part in match.groups()]
    except ValueError:
        return None
    return dict(zip(_ESCALATION_FIELDS, values, strict=True))
