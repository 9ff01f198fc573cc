"""One commit's lines, judged on their own. Every ledger line passes here, so the loop is kept tight."""

import io
import re
from collections import defaultdict
from dataclasses import dataclass, field
from hashlib import sha256
from operator import itemgetter
from typing import NamedTuple

from orjson import JSONDecodeError, loads

from compsuite.verify.folder import LINE_BYTES
from compsuite.verify.keys import signer_of
from compsuite.verify.records import (
    SHAPED_VERBS,
    Entry,
    Record,
    is_too_deep,
    misshapen,
    parse,
    wrote_file,
)
from compsuite.verify.report import Criterion, Failure, quote

COMMIT_BYTES = 16 << 20
FAULTS_PER_COMMIT = 1000
_LINK = itemgetter("prev", "seq", "ts", "parent_run_id")
_QUIET = ("Normal", "Warning")
_OVERRUN_SEAL = re.compile(rb',"signature":"[^"]*"\}.', re.DOTALL)


class Batch(NamedTuple):
    """Ledger bytes up to a SEAL, or to where one is lacking."""

    file: str
    day: str
    first_line: int
    prev: str | None
    """The hash of the line before, if these need follow on from it."""
    data: bytes
    end: int
    """The offset in the file at which they end."""


@dataclass
class Commit:
    """What a batch holds. Without a `seal` its lines lack one."""

    file: str
    day: str
    first_line: int
    last_line: int
    end: int = 0
    loose: bool = False
    """What came before it is not known, so its `first_prev` was not checked."""
    first_prev: object = None
    last_hash: str | None = None
    entries: list[Entry] = field(default_factory=list)
    """The records, less the routine ones: a plain READ or event that follows on from the line before."""
    by_verb: defaultdict[str, list[Entry]] = field(default_factory=lambda: defaultdict(list))
    routine_actions: int = 0
    event_count: int = 0
    audit_hash: str = ""
    """Of the audit lines, as cut from the CLASSIFY records' bytes."""
    faults: list[Failure] = field(default_factory=list)
    seal: Record | None = None
    signer: bytes | None = None
    signed: bool = False
    """The signer is trusted. That vouches for the other lines only if there are no `faults`."""
    data: bytes = b""

    def fault(self, criterion: Criterion, line: int, expected: str, found: str) -> None:
        self.faults.append(Failure(criterion, self.file, line, expected, found))

    def has(self, verb: str, detail: str) -> bool:
        return any(record.get("detail") == detail for _, _, record in self.by_verb[verb])

    def writes(self) -> list[Entry]:
        """The WRITE records that left bytes in a file."""
        return [entry for entry in self.by_verb["WRITE"] if wrote_file(entry[2])]

    def events(self) -> list[Entry]:
        """All the CLASSIFY records, parsed again."""
        events = []
        for number, line in enumerate(io.BytesIO(self.data), self.first_line):
            if b"CLASSIFY" in line and (record := _read(line)) and record["verb"] == "CLASSIFY":
                events.append((number, line, record))
        return events


def examine(batch: Batch) -> Commit:
    file, day, first_line, prev, data, end = batch
    commit = Commit(file, day, first_line, first_line - 1, end, loose=prev is None)
    whole = data.rfind(b"\n") + 1
    audit: list[bytes] = []
    run = ts = None
    number, seq, rehashes, routine, stamp = first_line - 1, 0, 0, 0, b""
    for number, line in enumerate(io.BytesIO(data[:whole]), first_line):
        expected, prev = prev, sha256(line).hexdigest()
        try:
            if seq and len(line) <= LINE_BYTES and _LINK(fields := loads(line)) == (expected, seq, ts, run):
                verb = fields["verb"]
                if verb == "CLASSIFY":
                    event, severity = fields["event"], fields["severity"]
                    if severity in _QUIET and event["severity"] == severity and event["event"] != "system":
                        audit.append(_audit_line(line, stamp, fields["action_id"].encode()))
                        seq, routine = seq + 1, routine + 1
                        continue
                elif verb == "READ" and "error" not in fields and fields["detail"] != "self-check":
                    seq, routine, rehashes = seq + 1, routine + 1, rehashes + (fields["detail"] == "rehash")
                    continue
        except (JSONDecodeError, KeyError, TypeError, AttributeError):
            pass  # It is not routine; what is wrong with it is found below.
        seq = 0
        if record := _read(line):
            _keep(commit, (number, line, record), expected)
            run, ts = record.get("parent_run_id"), record.get("ts")
            seq, stamp = record["seq"] + 1 if type(record.get("seq")) is int else 0, str(ts).encode()
            if record["verb"] == "CLASSIFY":
                audit.append(_audit_line(line, stamp, str(record.get("action_id")).encode()))
        else:
            found = quote(line) if len(line) <= LINE_BYTES else f"a line of over {LINE_BYTES} bytes"
            commit.fault(Criterion.CHAIN, number, "a ledger record", found)
        if len(commit.faults) >= FAULTS_PER_COMMIT:
            break
    commit.last_line = first_line + data.count(b"\n") - 1 if commit.faults else number
    if whole < len(data):
        commit.last_line += 1
        _check_open_line(commit, data[whole:], prev)
    if len(data) > COMMIT_BYTES:
        commit.fault(Criterion.SIGNATURES, first_line, f"a SEAL within {COMMIT_BYTES} bytes", "none")
    commit.routine_actions = routine - rehashes
    commit.event_count, commit.audit_hash = len(audit), sha256(b"".join(audit)).hexdigest()
    _check_seal(commit)
    return commit


def _read(line: bytes) -> Record | None:
    record = parse(line) if len(line) <= LINE_BYTES else None
    if record is None or type(record.get("verb")) is not str or "prev" not in record:
        return None
    return None if is_too_deep(record) else record


def _audit_line(line: bytes, ts: bytes, action_id: bytes) -> bytes:
    start = line.find(b',"event":{') + 10
    end = line.rfind(b',"state":{', start)
    return b'{"ts":"%b","id":"%b",%b}\n' % (ts, action_id, line[start : end if end > 0 else -3])


def _keep(commit: Commit, entry: Entry, prev: str | None) -> None:
    number, _, record = entry
    verb = record["verb"]
    commit.entries.append(entry)
    if prev is None:
        commit.first_prev = record["prev"]
    elif record["prev"] != prev:
        expected = f"prev {prev}, the hash of the line before"
        commit.fault(Criterion.CHAIN, number, expected, quote(record["prev"]))
    # Without this a SEAL with a changed verb would pass for the end of an unfinished commit.
    if verb != "SEAL" and "signature" in record and "commit" in record:
        commit.fault(Criterion.SIGNATURES, number, "the verb SEAL on a signed line", quote(verb))
    elif verb in SHAPED_VERBS and (problem := misshapen(verb, record)):
        commit.fault(Criterion.CHAIN, number, f"a well-formed {verb} record", f"one whose {problem}")
    else:
        commit.by_verb[verb].append(entry)


def _check_seal(commit: Commit) -> None:
    for entry in commit.by_verb["SEAL"]:
        number, line, record = entry
        if number == commit.last_line:
            commit.seal, commit.signer = record, signer_of(line, record["key"])
        if not commit.signer:
            commit.fault(Criterion.SIGNATURES, number, "a valid signature", "one that does not fit the SEAL")


def _check_open_line(commit: Commit, line: bytes, prev: str | None) -> None:
    """A line without its newline is no fault of itself, if a writer could have got just that far."""
    # A power loss can leave zeros in place of the bytes that were not synced.
    number, written = commit.last_line, line.rstrip(b"\0")
    opening = b'{"prev":"' + (prev or "").encode()
    if len(written) >= LINE_BYTES:
        commit.fault(Criterion.CHAIN, number, f"a line of at most {LINE_BYTES} bytes", "a longer one")
    elif _OVERRUN_SEAL.search(line, 0, LINE_BYTES):
        commit.fault(Criterion.SIGNATURES, number, "a newline after the signature", "another byte")
    elif not opening.startswith(written[: len(opening)]):
        commit.fault(Criterion.CHAIN, number, "the start of the next record", quote(line))
