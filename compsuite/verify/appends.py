"""The appended logs: each byte against its WRITE record, and each line against its event."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from typing import BinaryIO, NamedTuple

from compsuite.verify import names
from compsuite.verify.commits import COMMIT_BYTES, Commit
from compsuite.verify.events import Difference, audit_differences, escalation_differences
from compsuite.verify.folder import (
    CHUNK_BYTES,
    GZIP_ERRORS,
    Absent,
    Digest,
    Folder,
    Unusable,
    describe,
    digest,
)
from compsuite.verify.records import Entry, Record, dig
from compsuite.verify.report import Criterion, Report, quote

SEARCHES_PER_LOG = 20


class _Lines(NamedTuple):
    """What a WRITE's lines must tell. `compare` takes their bytes and the hash of those."""

    criterion: Criterion
    compare: Callable[[bytes, str], Iterator[Difference]]
    events: Callable[[], list[Entry]]


class _Append(NamedTuple):
    place: str
    write: Record
    lines: _Lines | None


@dataclass
class _Log:
    file: str
    stream: BinaryIO | None = None
    origin: int = 0
    """The offset of the file's first byte: an export holds a slice of escalations.log."""
    end: int = 0
    """Where the WRITE records so far end."""
    loose: bool = False
    """Some may have been lost in damage before the period."""
    astray: bool = False
    """The latest append did not match, so the next may have been moved with it."""
    shift: int = 0
    """How far the appends have been moved by lines taken out or put in."""
    searches: int = 0
    counted_bytes: int = 0
    counted_lines: int = 0

    def position(self, offset: int) -> int:
        return offset - self.origin + self.shift


class Appends:
    def __init__(self, folder: Folder, report: Report) -> None:
        self._folder, self._report = folder, report
        self._logs: dict[str, _Log] = {}
        self._owed: list[_Append] = []
        self._lengths: dict[str, int] = {}
        self._day = ""
        self.known: set[str] = set()
        """The logs that have a WRITE record."""
        self.lacks_bytes = False
        """An append is short or has zeros, which a power loss could explain."""

    def close(self) -> None:
        for log in self._logs.values():
            if log.stream:
                log.stream.close()

    def begin_slice(self, name: str, origin: int) -> None:
        self._logs[name] = _Log(name, origin=origin, end=origin)
        self.known.add(name)

    def begin_pruned(self, name: str, wanted: Digest, place: str) -> None:
        """Checks the first bytes of a log, whose WRITE records were pruned."""
        log = self._log(name)
        log.end = wanted.size
        try:
            found: object = digest(self._seek(name, log, 0), wanted.size)
        except Unusable as error:
            found = error
        if found != wanted:
            log.astray = True
            self._report.fail(Criterion.BYTES, name, 1, f"at first {wanted} ({place})", str(found))

    def loosen(self) -> None:
        """Damage before the period may have cost WRITE records, so the next are taken as they come."""
        self._log(names.ESCALATIONS)
        for log in self._logs.values():
            log.loose = True

    def settle(self, day: str) -> None:
        """Another commit was begun, so the earlier ones' appends must be there, and earlier days complete."""
        owed, self._owed = self._owed, []
        for append in owed:
            self._compare(append, may_lag=False)
        if day != self._day:
            name, self._day = names.audit_name(self._day), day
            if log := self._logs.pop(name, None):
                self._check_end(name, log)
                if log.stream:
                    log.stream.close()

    def check(self, commit: Commit, errors: list[Entry]) -> None:
        audit = names.audit_name(commit.day)
        due = {
            audit: _Lines(Criterion.AUDIT, partial(audit_differences, commit), commit.events),
            names.ESCALATIONS: _Lines(
                Criterion.ESCALATIONS, partial(escalation_differences, errors), errors.copy
            ),
        }
        told = set()
        for line, _, record in errors:
            if record.get("detail") == "log-altered":
                self._resume(commit, line, dig(record, "event", "state"))
        for line, _, write in commit.writes():
            name = write["target"]
            if write.get("offset") is None or not names.stays_inside(name):
                continue
            log = self._log(name)
            if write["offset"] != log.end and not log.loose:
                expected = f"an append to {quote(name)} at offset {log.end}"
                self._report.fail(Criterion.BYTES, commit.file, line, expected, f"one at {write['offset']}")
            log.end, log.loose = write["offset"] + write["bytes"], False
            lines = None
            if name in due and not (write.get("detail") == "newline" and write["bytes"] == 1):
                # One WRITE covers all of a commit's lines, so a second must have none.
                lines, due[name] = due[name], due[name]._replace(compare=partial(escalation_differences, []))
                told.add(name)
            self._compare(_Append(f"{commit.file}:{line}", write, lines), may_lag=True)
        for name in sorted(due.keys() - told):
            if commit.event_count and (events := due[name].events()):
                expected = f"a WRITE of its line to {name}"
                self._report.fail(due[name].criterion, commit.file, events[0][0], expected, "none")

    def measure(self) -> None:
        """Notes the logs' lengths. The ledger as read after this must cover them, live or not."""
        for name in self._logs:
            if status := self._folder.stat(name):
                self._lengths[name] = status.st_size

    def finish(self, *, may_lag: bool, covers: Callable[[str], bool]) -> None:
        owed, self._owed = self._owed, []
        for append in owed:
            self._compare(append, may_lag=may_lag)
        self._report.pending += [
            f"{quote(append.write['target'])}: the append of {append.place}" for append in self._owed
        ]
        for name, log in self._logs.items():
            longer = self._lengths.get(name, 0) > log.position(log.end)
            if (longer or log.file != name or not self._folder.stat(name)) and covers(name):
                self._check_end(name, log, may_lack=may_lag)

    def _log(self, name: str) -> _Log:
        self.known.add(name)
        return self._logs.setdefault(name, _Log(name))

    def _resume(self, commit: Commit, line: int, state: object) -> None:
        name, length = dig(state, "log"), dig(state, "length")
        log = self._logs.get(name) if isinstance(name, str) else None
        if log and type(length) is int and length >= 0:
            # If it was shorter, the WRITE records of the lost bytes fail, each in its own period.
            if length > log.end and not log.loose:
                expected = f"{name} to be {log.end} bytes long"
                found = f"the writer's word that it had {length}"
                self._report.fail(Criterion.BYTES, commit.file, line, expected, found)
            log.end, log.loose, log.shift = length, False, 0

    def _seek(self, name: str, log: _Log, position: int) -> BinaryIO:
        if log.stream is None:
            log.file, log.stream = self._folder.open_log(name)
        try:
            log.stream.seek(position)
        except (OSError, ValueError) as error:
            if isinstance(error, GZIP_ERRORS):
                raise
            raise Unusable(f"no offset {position}") from None
        return log.stream

    def _compare(self, append: _Append, *, may_lag: bool) -> None:
        name, offset, size = append.write["target"], append.write["offset"], append.write["bytes"]
        wanted, log = Digest(append.write["sha256"], size), self._log(name)
        try:
            if log.astray and append.lines and log.searches < SEARCHES_PER_LOG:
                self._search(name, log, offset, append.lines.events())
            data = self._seek(name, log, log.position(offset)).read(min(size, COMMIT_BYTES))
        except (Unusable, *GZIP_ERRORS) as error:
            if may_lag and isinstance(error, Absent):
                self._owed.append(append)
            else:
                line = log.counted_lines + 1
                self._report.fail(
                    Criterion.BYTES, log.file, line, f"{wanted} ({append.place})", describe(error)
                )
            return
        lines, found = append.lines, Digest(sha256(data).hexdigest(), len(data))
        differences = list(lines.compare(data, found.sha256)) if lines else []
        # A write in progress is right as far as its last complete line.
        if may_lag and len(data) < size and (not differences or differences[0][0] >= data.count(b"\n")):
            self._owed.append(append)
            return
        self.lacks_bytes |= len(data) < size or (found != wanted and 0 in data)
        log.astray = found != wanted
        if found != wanted or differences:
            first = self._line_at(name, log, log.position(offset))
            if found != wanted:
                line = first + (differences[0][0] if differences else 0)
                expected = f"{wanted} at offset {offset} ({append.place})"
                self._report.fail(Criterion.BYTES, log.file, line, expected, str(found))
            if lines:
                for index, expected, told in differences:
                    self._report.fail(lines.criterion, log.file, first + index, expected, told)
        # In a gzip file, going back to count the lines for a failure would start from its first byte.
        if log.file != name and log.position(offset) == log.counted_bytes:
            log.counted_bytes += len(data)
            log.counted_lines += data.count(b"\n")

    def _search(self, name: str, log: _Log, offset: int, events: list[Entry]) -> None:
        """Looks for an append's first line nearby, so that one line removed does not fail all after it."""
        log.searches += 1
        start = max(0, log.position(offset) - CHUNK_BYTES)
        nearby = self._seek(name, log, start).read(2 * CHUNK_BYTES)
        if events and (at := nearby.find(str(events[0][2].get("action_id")).encode())) >= 0:
            log.shift += start + nearby.rfind(b"\n", 0, at) + 1 - log.position(offset)
            log.counted_bytes = log.counted_lines = 0

    def _line_at(self, name: str, log: _Log, position: int) -> int:
        """The number of the line at a position, counting on from the last one asked for."""
        try:
            stream = self._seek(name, log, log.counted_bytes)
            while chunk := stream.read(max(0, min(CHUNK_BYTES, position - log.counted_bytes))):
                log.counted_bytes += len(chunk)
                log.counted_lines += chunk.count(b"\n")
        except (Unusable, *GZIP_ERRORS):
            pass  # The failure that is being located says what is wrong with the file.
        return log.counted_lines + 1

    def _check_end(self, name: str, log: _Log, *, may_lack: bool = False) -> None:
        try:
            if not (extra := self._seek(name, log, log.position(log.end)).readline(CHUNK_BYTES)):
                return
            if log.loose:
                self._report.note(f"the records of {name} after offset {log.end} may be before the period")
                return
            found = f"bytes without a WRITE record: {quote(extra)}"
        except (Unusable, *GZIP_ERRORS) as error:
            if may_lack and isinstance(error, Absent) and any(a.write["target"] == name for a in self._owed):
                return
            found = describe(error)
        line, expected = self._line_at(name, log, log.position(log.end)), f"the log's end at offset {log.end}"
        self._report.fail(Criterion.BYTES, log.file, line, expected, found)
