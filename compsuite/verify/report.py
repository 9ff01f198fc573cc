"""The result of a verification, and the errors that are raised when there is none."""

from collections import Counter
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from compsuite.verify.damage import Damage, DamageKey, RepairNote

MAX_DAMAGE = 100_000
MAX_ACKNOWLEDGED_LISTED = 1000
MAX_FAILURES_PER_CRITERION = 20
MAX_NOTES = 50
MAX_GAPS = 1000
MAX_QUOTED_CHARACTERS = 200


class CannotCheck(Exception):
    """There is no verdict, good or bad. The message gives the cause and the next step."""


class AccessDenied(CannotCheck):
    """This user may not read a file or a folder."""


class BadRequest(Exception):
    """A key, an anchor file or a combination of options cannot be used."""


class Criterion(StrEnum):
    """One of the things that a verification passes, fails or skips. `_MEANINGS` describes each."""

    CHAIN = "chain"
    SIGNATURES = "signatures"
    SEQUENCE = "sequence"
    BYTES = "bytes"
    AUDIT = "audit"
    ESCALATIONS = "escalations"
    ROOTS = "roots"
    DAYS = "days"
    CADENCE = "cadence"
    ANCHORS = "anchors"
    FILES = "files"

    @property
    def meaning(self) -> str:
        """What a folder that meets the criterion is like, in words."""
        return _MEANINGS[self]


_MEANINGS = {
    Criterion.CHAIN: "each ledger line holds the hash of the one before",
    Criterion.SIGNATURES: "each commit is signed by a trusted key",
    Criterion.SEQUENCE: "runs, records and commits are numbered without a gap",
    Criterion.BYTES: "each byte matches its WRITE record, and none lacks one",
    Criterion.AUDIT: "one audit line per CLASSIFY record",
    Criterion.ESCALATIONS: "the escalations are exactly the Errors",
    Criterion.ROOTS: "no write under a watched root",
    Criterion.DAYS: "each commit is in its day's file",
    Criterion.CADENCE: "reflections came when due",
    Criterion.ANCHORS: "each anchor is still in the ledger",
    Criterion.FILES: "the watched files are as recorded",
}


class Failure(NamedTuple):
    """One place at which a criterion does not hold. A failure of a file as a whole is on its line 1."""

    criterion: Criterion
    file: str
    line: int
    expected: str
    found: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: expected {self.expected}; found {self.found}"


class CoverageGap(NamedTuple):
    """A time in which nothing was watching. Without an `end` it lasts beyond the ledger."""

    start: str
    end: str | None
    reason: str


def as_text(name: str) -> str:
    r"""A file name with `\xNN` for each byte that is not UTF-8, as in the logs."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def quote(value: object) -> str:
    """An untrusted value as text that is short enough for a message."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    if isinstance(value, bytes):
        value = value[: MAX_QUOTED_CHARACTERS + 1].decode(errors="backslashreplace").removesuffix("\n")
    text = "nothing" if value is None or value == "" else str(value)
    return text if len(text) <= MAX_QUOTED_CHARACTERS else text[:MAX_QUOTED_CHARACTERS] + "..."


@dataclass
class Report:
    """What a verification found. `ok` is the verdict, and docs/verification.md describes `as_data`.

    The checks fill it in as they go. It keeps only the first failures, notes and gaps, and counts the rest.
    """

    folder: str
    since: str | None = None
    until: str | None = None
    export: bool = False
    """Whether the folder is an export."""
    commits: int = 0
    records: int = 0
    events: int = 0
    first_ts: str | None = None
    last_ts: str | None = None
    last_commit: int | None = None
    stopped: bool = False
    """Whether the ledger ends in a clean stop."""
    keys: list[str] = field(default_factory=list)
    """The fingerprints of the keys that signed, oldest first."""
    skipped: set[Criterion] = field(default_factory=set)
    failures: list[Failure] = field(default_factory=list)
    counts: Counter[Criterion] = field(default_factory=Counter)
    """How many failures each criterion has, including those left out of `failures`."""
    unfinished: str | None = None
    """Where a last commit without its SEAL starts."""
    pending: list[str] = field(default_factory=list)
    """The writes that a running or killed writer has yet to finish."""
    gaps: list[CoverageGap] = field(default_factory=list)
    gaps_omitted: int = 0
    notes: list[str] = field(default_factory=list)
    notes_omitted: int = 0
    unproven: list[str] = field(default_factory=list)
    """What this verification cannot show, even if it passes."""
    outside: int = 0
    """How many failures lie outside the period, and so do not count."""
    muted: bool = False
    """While this is set, failures count only as `outside`, and notes are dropped."""
    damage: dict[DamageKey, Damage] = field(default_factory=dict)
    """The damage behind the failures, including that which is acknowledged."""
    unexplained: int = 0
    """How many failures belong to no item of `damage`."""
    repairs: list[RepairNote] = field(default_factory=list)
    accepts_acknowledged: bool = False
    """Whether acknowledged damage was taken out of `failures` and `counts`."""
    has_other_signer: bool = False
    """Whether a valid signature failed only because of the keys that were given."""
    diagnosis: dict[str, str] = field(default_factory=dict)
    """The likely causes of the failures by name, each with the next step."""
    commit_damage: Callable[[], DamageKey] | None = None
    """While a commit is checked, this gives the key for the failures that come without one."""
    _first_failures: dict[DamageKey, Failure] = field(default_factory=dict)
    _outside_by_id: Counter[str] = field(default_factory=Counter)
    _keys_of_kept: list[DamageKey | None] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.counts

    @property
    def acknowledged(self) -> list[Damage]:
        return [damage for damage in self.damage.values() if damage.acknowledgement]

    def fail(self, criterion: Criterion, file: str, line: int, expected: str, found: str) -> None:
        self.add(Failure(criterion, file, line, expected, found))

    def add(self, failure: Failure, key: DamageKey | None = None) -> None:
        """Count a failure as part of the damage `key`, and keep it if it is among its criterion's first."""
        key = key or (self.commit_damage() if self.commit_damage else None)
        if self.muted:
            self._count_outside(key, 1)
            return
        criterion, file, line, expected, found = failure
        failure = Failure(criterion, as_text(file), line, as_text(expected), as_text(found))
        if key and (key in self.damage or len(self.damage) < MAX_DAMAGE):
            self.damage.setdefault(key, Damage(key, str(failure))).counts[criterion] += 1
            self._first_failures.setdefault(key, failure)
        else:
            self.unexplained += 1
        self.counts[criterion] += 1
        if self.counts[criterion] <= MAX_FAILURES_PER_CRITERION:
            self.failures.append(failure)
            self._keys_of_kept.append(key)

    def _count_outside(self, key: DamageKey | None, count: int) -> None:
        self.outside += count
        if key and len(self._outside_by_id) < MAX_DAMAGE:
            self._outside_by_id[key.id] += count

    def drop_acknowledged(self, ids: Container[str]) -> None:
        """Stop counting the failures of the damage with these ids, and list those that they crowded out."""
        self.outside -= sum(count for id, count in self._outside_by_id.items() if id and id in ids)
        self.accepts_acknowledged = True
        dropped = {damage.key for damage in self.acknowledged}
        for damage in self.acknowledged:
            self.counts -= Counter({Criterion(name): count for name, count in damage.counts.items()})
        kept = zip(self.failures, self._keys_of_kept, strict=True)
        self.failures = [failure for failure, key in kept if key not in dropped]
        listed = dropped | set(self._keys_of_kept)
        crowded_out = [failure for key, failure in self._first_failures.items() if key not in listed]
        self.failures += crowded_out[:MAX_FAILURES_PER_CRITERION]

    def note(self, text: str) -> None:
        """Add a remark that does not change the verdict, unless it is there already."""
        if self.muted or as_text(text) in self.notes:
            return
        if len(self.notes) < MAX_NOTES:
            self.notes.append(as_text(text))
        else:
            self.notes_omitted += 1

    def gap(self, start: str, end: str | None, reason: str) -> None:
        """Add a time in which nothing was watching, if it touches the period."""
        if (self.until and start > self.until) or (self.since and end and end < self.since):
            return
        if len(self.gaps) < MAX_GAPS:
            self.gaps.append(CoverageGap(start, end, reason))
        else:
            self.gaps_omitted += 1

    def begin_period(self) -> None:
        """Count the failures so far as `outside`, and drop the notes: they lie before the period."""
        self.outside += self.unexplained
        for key, damage in self.damage.items():
            self._count_outside(key, damage.counts.total())
        for items in (self.counts, self.failures, self.notes, self.damage):
            items.clear()
        self._first_failures, self._keys_of_kept = {}, []
        self.notes_omitted = self.unexplained = 0

    def status(self, criterion: Criterion) -> str:
        """One of `pass`, `fail` and `skipped`."""
        if self.counts[criterion]:
            return "fail"
        return "skipped" if criterion in self.skipped else "pass"

    def as_data(self) -> dict[str, Any]:
        """The object that `compsuite verify --json` prints."""
        partial = self.since or self.until or self.export
        return {
            "ok": self.ok,
            "folder": as_text(self.folder),
            "period": {"since": self.since, "until": self.until, "export": self.export} if partial else None,
            "criteria": {criterion.value: self.status(criterion) for criterion in Criterion},
            "failures": [failure._asdict() for failure in self.failures],
            "failures_omitted": self.counts.total() - len(self.failures),
            "failures_outside_period": self.outside,
            "commits": self.commits,
            "records": self.records,
            "events": self.events,
            "first_ts": self.first_ts,
            "last_ts": self.last_ts,
            "last_commit": self.last_commit,
            "stopped": self.stopped,
            "keys": self.keys,
            "unfinished": self.unfinished,
            "pending": [as_text(text) for text in self.pending],
            "gaps": [gap._asdict() for gap in self.gaps],
            "gaps_omitted": self.gaps_omitted,
            "notes": self.notes,
            "notes_omitted": self.notes_omitted,
            "unproven": [as_text(text) for text in self.unproven],
            "repairs": [note._asdict() for note in self.repairs],
            "acknowledged": [
                {"id": damage.key.id, "what": damage.description, **damage.acknowledgement._asdict()}
                for damage in self.acknowledged[:MAX_ACKNOWLEDGED_LISTED]
                if damage.acknowledgement
            ],
            "acknowledged_omitted": max(0, len(self.acknowledged) - MAX_ACKNOWLEDGED_LISTED),
            "diagnosis": self.diagnosis,
        }
