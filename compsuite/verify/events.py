"""What a commit's events require: an audit line each, and an escalation for each Error and no other."""

import re
from collections.abc import Callable, Iterator
from itertools import zip_longest

import orjson

from compsuite.verify.commits import Commit
from compsuite.verify.records import Entry, Record, dig, parse
from compsuite.verify.report import Criterion, Report, quote

_STRING = rb'("(?:[^"\\]|\\.)*+")'
_ESCALATION = re.compile(rb"(\S+) ERROR (.+?) (\S+) %b %b id=(\S+)\n" % (_STRING, _STRING))
_ESCALATED = ("ts", "rule", "event", "path", "reason", "id")
_GATE_FIELDS = {"cause": "action_id", "target": "target", "severity": "severity", "detail": "detail"}

Difference = tuple[int, str, str]
"""The index of a line among those of one WRITE, what was expected there, and what was found."""


def errors_of(commit: Commit, report: Report) -> list[Entry]:
    """The commit's Errors, after checking that the gate opened for exactly those."""
    errors = []
    for entry in commit.by_verb["CLASSIFY"]:
        line, _, record = entry
        event, severity = record.get("event"), record.get("severity")
        told = event.get("severity") if type(event) is dict else None
        if told != severity or severity not in ("Normal", "Warning", "Error"):
            expected = "one known severity on the record and its event"
            report.fail(
                Criterion.ESCALATIONS, commit.file, line, expected, f"{quote(severity)}, {quote(told)}"
            )
        if severity == "Error" or told == "Error":
            errors.append(entry)
    gates = {line: record for line, _, record in commit.by_verb["ESCALATE"]}
    for line, _, record in errors:
        gate = gates.pop(line + 1, None)
        if found := _mismatch(gate, record):
            expected = f"an ESCALATE record for the Error {quote(record.get('action_id'))}"
            report.fail(Criterion.ESCALATIONS, commit.file, line, expected, found)
    for line, gate in gates.items():
        found = f"one for {quote(gate.get('cause'))}, which is not an Error just before it"
        report.fail(Criterion.ESCALATIONS, commit.file, line, "no ESCALATE record", found)
    return errors


def _mismatch(gate: Record | None, cause: Record) -> str | None:
    if gate is None:
        return "none"
    for name, source in _GATE_FIELDS.items():
        if gate.get(name) != cause.get(source):
            return f"one whose {name} is {quote(gate.get(name))}"
    return None


def audit_differences(commit: Commit, data: bytes, sha256: str) -> Iterator[Difference]:
    # Comparing hashes is the fast way to agree. Only values can disagree: key order and spacing are free.
    if sha256 != commit.audit_hash:
        yield from _differences(commit.events(), data, "audit line", parse, _audit_fields)


def escalation_differences(errors: list[Entry], data: bytes, _sha256: str) -> Iterator[Difference]:
    def fields(record: Record) -> Record:
        return {name: _audit_fields(record).get(name) for name in _ESCALATED}

    return _differences(errors, data, "escalation line", _parse_escalation, fields)


def _differences(
    events: list[Entry],
    data: bytes,
    kind: str,
    read: Callable[[bytes], Record | None],
    fields: Callable[[Record], Record],
) -> Iterator[Difference]:
    """Ends at the first line that is not its event's, since those after it would all be out of step."""
    *complete, rest = data.split(b"\n", len(events))
    lines = [line + b"\n" for line in complete] + ([rest] if rest else [])
    for index, (entry, line) in enumerate(zip_longest(events, lines)):
        if entry is None:
            yield index, "no further line in this commit", quote(line)
            return
        wanted = fields(entry[2])
        found = read(line) if line and line.endswith(b"\n") else None
        if found is None:
            yield index, f"the {kind} of {quote(wanted['id'])}", quote(line)
            return
        if found != wanted:
            name = next(key for key in ("id", *wanted, *found) if found.get(key, ...) != wanted.get(key, ...))
            yield index, f"{quote(name)} {quote(wanted.get(name))}, as in the ledger", quote(found.get(name))
            if name == "id":
                return


def _audit_fields(record: Record) -> Record:
    event = dig(record, "event")
    fields = {name: value for name, value in event.items() if name != "state"} if type(event) is dict else {}
    return {"ts": record.get("ts"), "id": record.get("action_id"), **fields}


def _parse_escalation(line: bytes) -> Record | None:
    match = _ESCALATION.fullmatch(line)
    if not match:
        return None
    try:
        values = [orjson.loads(part) if part[:1] == b'"' else part.decode() for part in match.groups()]
    except ValueError:
        return None
    return dict(zip(_ESCALATED, values, strict=True))
