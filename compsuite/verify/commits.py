"""Parses one commit, and checks what needs no other: its hash chain, its records' shapes and its signature.

Every ledger line passes through `parse_commit`, so its loop has a fast path for *routine* records. These are
the successful READs, and the Normal and Warning file events, that follow correctly from the line before.
They make up nearly all of a ledger, and are counted but not kept.
"""

import io
import re
from collections import defaultdict
from dataclasses import dataclass, field
from hashlib import sha256
from operator import itemgetter
from typing import NamedTuple

from orjson import JSONDecodeError, loads

from compsuite.verify.folder import MAX_LINE_BYTES
from compsuite.verify.keys import signer_of
from compsuite.verify.records import (
    SHAPED_VERBS,
    LedgerLine,
    Record,
    is_too_deep,
    parse,
    shape_error,
    wrote_file,
)
from compsuite.verify.report import Criterion, Failure, quote

MAX_COMMIT_BYTES = 16 << 20
MAX_FAILURES_PER_COMMIT = 1000
_LINK = itemgetter("prev", "seq", "ts", "parent_run_id")
_NOT_ERROR = ("Normal", "Warning")
_BYTE_AFTER_SIGNATURE = re.compile(rb',"signature":"[^"]*"\}.', re.DOTALL)


class RawCommit(NamedTuple):
    """The bytes of one commit: ledger lines up to a SEAL, or up to where a SEAL is missing."""

    file: str
    day: str
    first_line: int
    prev: str | None
    """The hash of the line before, or None if the link to it is not to be checked."""
    data: bytes
    end_offset: int


@dataclass
class ParsedCommit:
    """The records of one commit, and the failures within its lines. It may lack its `seal`."""

    file: str
    day: str
    first_line: int
    last_line: int
    end_offset: int = 0
    link_unchecked: bool = False
    """The line before is not known, so `first_prev` was not checked."""
    first_prev: object = None
    """The `prev` field of the first record, if `link_unchecked`."""
    last_hash: str | None = None
    lines: list[LedgerLine] = field(default_factory=list)
    """All records but the routine ones. The first record is never routine."""
    by_verb: defaultdict[str, list[LedgerLine]] = field(default_factory=lambda: defaultdict(list))
    """Those of `lines` that are well-formed."""
    routine_actions: int = 0
    """How many routine records count towards the next reflection."""
    event_count: int = 0
    audit_hash: str = ""
    """The hash of the audit lines that the events call for, if spelled as in the ledger."""
    failures: list[Failure] = field(default_factory=list)
    seal: Record | None = None
    signer: bytes | None = None
    """The key that the SEAL names, if the signature is valid under it."""
    signed: bool = False
    """The signer is trusted. That vouches for the other lines only if there are no `failures`."""
    is_authentic: bool = False
    """It is signed, whole and no copy of an earlier one. Only its link to the line before may be broken."""
    data: bytes = b""

    def fail(self, criterion: Criterion, line: int, expected: str, found: str) -> None:
        self.failures.append(Failure(criterion, self.file, line, expected, found))

    def has(self, verb: str, detail: str) -> bool:
        return any(record.get("detail") == detail for _, _, record in self.by_verb[verb])

    def writes(self) -> list[LedgerLine]:
        """The WRITE records that left bytes in a file."""
        return [line for line in self.by_verb["WRITE"] if wrote_file(line[2])]

    def events(self) -> list[LedgerLine]:
        """All CLASSIFY records, the routine ones included. This parses them again, and so is slow."""
        events = []
        for number, line in enumerate(io.BytesIO(self.data), self.first_line):
            if b"CLASSIFY" in line and (record := _parse_record(line)) and record["verb"] == "CLASSIFY":
                events.append((number, line, record))
        return events


def parse_commit(raw: RawCommit) -> ParsedCommit:
    """Parse and check a commit's lines. `LedgerStream` then sets `data`, `last_hash` and `signed`."""
    file, day, first_line, prev, data, end_offset = raw
    commit = ParsedCommit(file, day, first_line, first_line - 1, end_offset, link_unchecked=prev is None)
    complete = data.rfind(b"\n") + 1
    audit: list[bytes] = []
    # A routine record must have this `seq`, `ts` and `run`. While `seq` is 0, the fast path is off.
    seq, ts, run = 0, None, None
    number, rehashes, routine, ts_bytes = first_line - 1, 0, 0, b""
    for number, line in enumerate(io.BytesIO(data[:complete]), first_line):
        link, prev = prev, sha256(line).hexdigest()
        try:
            if seq and len(line) <= MAX_LINE_BYTES and _LINK(fields := loads(line)) == (link, seq, ts, run):
                verb = fields["verb"]
                if verb == "CLASSIFY":
                    event, severity = fields["event"], fields["severity"]
                    if (
                        severity in _NOT_ERROR
                        and event["severity"] == severity
                        and event["event"] != "system"
                    ):
                        audit.append(_audit_line(line, ts_bytes, fields["action_id"].encode()))
                        seq, routine = seq + 1, routine + 1
                        continue
                elif verb == "READ" and "error" not in fields and fields["detail"] != "self-check":
                    seq, routine, rehashes = seq + 1, routine + 1, rehashes + (fields["detail"] == "rehash")
                    continue
        except (JSONDecodeError, KeyError, TypeError, AttributeError):
            pass  # The record is not routine, and the slow path below finds what is wrong with it.
        seq = 0
        if record := _parse_record(line):
            _check_and_keep(commit, (number, line, record), link)
            run, ts = record.get("parent_run_id"), record.get("ts")
            seq, ts_bytes = record["seq"] + 1 if type(record.get("seq")) is int else 0, str(ts).encode()
            if record["verb"] == "CLASSIFY":
                audit.append(_audit_line(line, ts_bytes, str(record.get("action_id")).encode()))
        else:
            found = quote(line) if len(line) <= MAX_LINE_BYTES else f"a line of over {MAX_LINE_BYTES} bytes"
            commit.fail(Criterion.CHAIN, number, "a ledger record", found)
        if len(commit.failures) >= MAX_FAILURES_PER_COMMIT:
            break
    commit.last_line = first_line + data.count(b"\n") - 1 if commit.failures else number
    if complete < len(data):
        commit.last_line += 1
        _check_torn_line(commit, data[complete:], prev)
    if len(data) > MAX_COMMIT_BYTES:
        commit.fail(Criterion.SIGNATURES, first_line, f"a SEAL within {MAX_COMMIT_BYTES} bytes", "none")
    commit.routine_actions = routine - rehashes
    commit.event_count, commit.audit_hash = len(audit), sha256(b"".join(audit)).hexdigest()
    _check_seal(commit)
    return commit


def _parse_record(line: bytes) -> Record | None:
    """The line's record, if it has at least a verb and a link."""
    record = parse(line) if len(line) <= MAX_LINE_BYTES else None
    if record is None or type(record.get("verb")) is not str or "prev" not in record:
        return None
    return None if is_too_deep(record) else record


def _audit_line(line: bytes, ts: bytes, action_id: bytes) -> bytes:
    """The audit line of a CLASSIFY record, cut from the record's bytes: its event, without the `state`."""
    start = line.find(b',"event":{') + 10
    end = line.rfind(b',"state":{', start)
    return b'{"ts":"%b","id":"%b",%b}\n' % (ts, action_id, line[start : end if end > 0 else -3])


def _check_and_keep(commit: ParsedCommit, line: LedgerLine, prev: str | None) -> None:
    """Check the link and the shape of a record that is not routine, and add it to the commit."""
    number, _, record = line
    verb = record["verb"]
    commit.lines.append(line)
    if prev is None:
        commit.first_prev = record["prev"]
    elif record["prev"] != prev:
        expected = f"prev {prev}, the hash of the line before"
        commit.fail(Criterion.CHAIN, number, expected, quote(record["prev"]))
    # Without this a SEAL with a changed verb would pass for the end of an unfinished commit.
    if verb != "SEAL" and "signature" in record and "commit" in record:
        commit.fail(Criterion.SIGNATURES, number, "the verb SEAL on a signed line", quote(verb))
    elif verb in SHAPED_VERBS and (problem := shape_error(verb, record)):
        commit.fail(Criterion.CHAIN, number, f"a well-formed {verb} record", f"one whose {problem}")
    else:
        commit.by_verb[verb].append(line)


def _check_seal(commit: ParsedCommit) -> None:
    for number, line, record in commit.by_verb["SEAL"]:
        if number == commit.last_line:
            commit.seal, commit.signer = record, signer_of(line, record["key"])
        if not commit.signer:
            commit.fail(Criterion.SIGNATURES, number, "a valid signature", "one that does not fit the SEAL")


def _check_torn_line(commit: ParsedCommit, line: bytes, prev: str | None) -> None:
    """Check a last line that has no newline. It passes if a writer could have got just that far."""
    # A power loss can leave zeros in place of the bytes that were not synced.
    number, written = commit.last_line, line.rstrip(b"\0")
    opening = b'{"prev":"' + (prev or "").encode()
    if len(written) >= MAX_LINE_BYTES:
        commit.fail(Criterion.CHAIN, number, f"a line of at most {MAX_LINE_BYTES} bytes", "a longer one")
    elif _BYTE_AFTER_SIGNATURE.search(line, 0, MAX_LINE_BYTES):
        commit.fail(Criterion.SIGNATURES, number, "a newline after the signature", "another byte")
    elif not opening.startswith(written[: len(opening)]):
        commit.fail(Criterion.CHAIN, number, "the start of the next record", quote(line))
