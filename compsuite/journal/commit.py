"""The records that wait for a commit, and the commit itself."""

import hashlib
from collections.abc import Callable, Iterable

from compsuite.journal.post_commit import PostCommitWrites
from compsuite.provenance import WriteResult, write_file
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.ledger import Ledger, body_of
from compsuite.records import layout
from compsuite.records.lines import appended_bytes
from compsuite.records.record import Commit, Record, new_record
from compsuite.records.severity import Severity
from compsuite.records.shapes import is_well_formed, reject_malformed
from compsuite.state.state import State

# With the chain's fields and the SEAL, this stays well below the 16 MiB of the format.
COMMIT_BYTES = 4 << 20
# Any other record belongs with the one before it.
_MAY_BEGIN_A_COMMIT = ("CLASSIFY", "READ", "SCAN")


def file_record(name: str, detail: str, written: WriteResult) -> Record:
    """The WRITE record of a whole file that is staged."""
    return new_record("WRITE", name, detail, None, written.sha256, written.size)


class Journal:
    """A record changes the state as it is added, and is never dropped: a failed commit is tried again."""

    def __init__(
        self, folder: LogFolder, ledger: Ledger, state: State, post_commit: PostCommitWrites
    ) -> None:
        self.listeners: list[Callable[[Commit], None]] = []
        self.last_seal = b""
        self.open_lines: set[str] = set()
        """Logs in which someone else has left a line without its end."""
        self.day_for = ledger.day_for
        self._folder = folder
        self._ledger = ledger
        self._state = state
        self._post_commit = post_commit
        self._lead: list[Record] = []
        self._batch: list[Record] = []

    @property
    def is_empty(self) -> bool:
        return not (self._lead or self._batch)

    @property
    def has_started(self) -> bool:
        """Whether this run has made a commit."""
        return self._ledger.seq > 0

    def add(self, record: Record) -> None:
        self._stage(record)
        self._batch.append(record)

    def add_ahead(self, record: Record) -> None:
        """For what the very next commit must hold, however many records are waiting."""
        self._stage(record)
        self._lead.append(record)

    def add_first(self, records: list[Record]) -> None:
        """For a reflection: every record after it counts towards the next one."""
        for record in records:
            self._stage(record)
        self._lead[:0] = records

    def stage_file(self, name: str, detail: str, chunks: Iterable[bytes]) -> Record:
        """The file gets its name once the record that this returns is added and committed."""
        return file_record(name, detail, write_file(self._folder / name, chunks))

    def commit(self, ts: str) -> None:
        """Commit the oldest records, and then write what follows from them. May raise OSError at either."""
        before = self._ledger.head
        day = self.day_for(ts)
        if day != before.day or self._post_commit.wants_sync:
            self._post_commit.sync()
        bodies, taken = self._take()
        records = [*self._lead, *self._batch[:taken]]
        appends = self._appends(records, ts, layout.audit_name(day))
        bodies += (body_of(record) for record, _ in appends)
        records += (record for record, _ in appends)
        synced = self._post_commit.is_synced
        self.last_seal = self._ledger.append(bodies, ts, synced)

        self._lead.clear()
        del self._batch[:taken]
        self.open_lines.clear()
        end = self._ledger.head
        size = max(0, end.offset - before.offset * (day == before.day))
        commit = Commit(reject_malformed(records), ts, end, size, synced)
        self._state.advance(commit)
        self._post_commit.follow(commit, appends)
        try:
            self._post_commit.finish()
        finally:
            for listener in self.listeners:
                listener(commit)

    def _stage(self, record: Record) -> None:
        """Apply the record unless a replay would reject it. A READ or an event is not checked twice, to keep
        the per-file path short."""
        if record["verb"] in ("READ", "CLASSIFY") or is_well_formed(record):
            self._state.stage(record)

    def _take(self) -> tuple[list[bytes], int]:
        bodies = [body_of(record) for record in self._lead]
        size = 0
        for record in self._batch:
            if size > COMMIT_BYTES and record["verb"] in _MAY_BEGIN_A_COMMIT:
                break
            bodies.append(body := body_of(record))
            size += len(body)
        return bodies, len(bodies) - len(self._lead)

    def _appends(self, records: list[Record], ts: str, audit: str) -> list[tuple[Record, bytes]]:
        """The WRITE records for the commit's lines, each with its bytes."""
        lengths = self._state.logs.lengths
        severities = {record["severity"] for record in records if record["verb"] == "CLASSIFY"}
        highest = next((severity.value for severity in reversed(Severity) if severity in severities), None)
        appends = []
        for log, kind in ((audit, "audit"), (layout.ESCALATIONS, "escalations")):
            offset = lengths.get(log, 0)
            for detail in ("newline", kind) if log in self.open_lines else (kind,):
                data = appended_bytes(detail, records, ts)
                if data or log not in lengths:
                    severity = highest if data and detail == kind else None
                    digest = hashlib.sha256(data).hexdigest()
                    record = new_record("WRITE", log, detail, severity, digest, len(data))
                    appends.append((record | {"offset": offset}, data))
                    offset += len(data)
        return appends
