"""Checks a ledger that arrives in parts, as from a replica, and can go on later from where it was.

It makes those checks of `verify` that need nothing but the ledger's lines. It gives damage the same ids, so
what `repair` has acknowledged on the host is acknowledged here too.
"""

import io
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from compsuite.verify import layout
from compsuite.verify.commits import ParsedCommit, RawCommit, parse_commit
from compsuite.verify.damage import DamageKind, acknowledgeable
from compsuite.verify.events import check_escalate_records
from compsuite.verify.keys import TrustedKeys, fingerprint
from compsuite.verify.ledger import SignerCheck, last_line_hash, require_seal, split_after_seals
from compsuite.verify.records import NO_HASH, Record
from compsuite.verify.repairs import RepairCheck
from compsuite.verify.report import Report
from compsuite.verify.sequence import SequenceCheck

MAX_DAMAGE_KEPT = 1000
MAX_FAILURES_PER_PART = 20_000
"""The rest of a part is passed over after this many, since a small object can hold a million bad lines."""


class CheckedCommit(NamedTuple):
    """A commit that is whole, new, and signed by a key that may sign it."""

    data: bytes
    records: list[Record]
    """Its records but for the SEAL, the successful READs and the file events that are no Errors."""
    seal: Record
    seal_line: bytes
    last_line: int
    """The SEAL's line number in its day's file."""
    is_chained: bool
    """Whether it follows from the line before."""


class ChainCheck:
    """One ledger's check so far. `saved` gives plain data from which a new one goes on."""

    def __init__(self, keys: Sequence[bytes], saved: dict[str, Any] | None = None) -> None:
        """Without `keys`, the ledger's own are trusted."""
        self._report = Report("")
        self._signers = SignerCheck(TrustedKeys(keys))
        self._sequence, self._repairs = SequenceCheck(self._report), RepairCheck(self._report)
        self._day, self._line, self._prev = "", 0, NO_HASH
        self._damage: dict[str, str] = {}
        self._acknowledged: dict[str, str] = {}
        if saved:
            self._day, self._line, self._prev = saved["day"], saved["line"], saved["prev"]
            self._damage, self._acknowledged = dict(saved["damage"]), dict(saved["acknowledged"])
            self._signers.restore(saved["signers"])
            self._sequence.restore(saved["sequence"])

    def saved(self) -> dict[str, Any]:
        return {
            "day": self._day,
            "line": self._line,
            "prev": self._prev,
            "damage": self.damage(),
            "acknowledged": self.acknowledged(),
            "signers": self._signers.saved(),
            "sequence": self._sequence.saved(),
        }

    def start_after(self, last_hash: str) -> None:
        """Expect a ledger whose first days were pruned, and whose last pruned line had this hash."""
        self._prev = last_hash
        self._sequence.resync()

    def check(self, source: str, day: str, data: bytes) -> Iterator[CheckedCommit]:
        """Check the next bytes of a day's file, and yield their good commits. `source` locates failures."""
        if day != self._day:
            self._day, self._line = day, 0
        file = f"{source}: {layout.ledger_name(day)}"
        failures = 0
        for lines, end in split_after_seals(io.BytesIO(data)):
            commit = parse_commit(RawCommit(file, day, self._line + 1, self._prev, lines, end))
            commit.data = lines
            self._check_commit(commit)
            self._line, self._prev = commit.last_line, last_line_hash(lines)
            if commit.is_authentic and commit.seal:
                *records, (_, seal_line, seal) = commit.lines
                kept = [record for _, _, record in records]
                yield CheckedCommit(lines, kept, seal, seal_line, commit.last_line, not commit.failures)
            if (failures := failures + len(commit.failures)) > MAX_FAILURES_PER_PART:
                self._line, self._prev = self._line + data.count(b"\n", end), last_line_hash(data)
                return

    def damage(self) -> dict[str, str]:
        """The first failure of each piece of damage, by the id under which it can be acknowledged."""
        self._repairs.report_losses()
        for key, damage in self._report.damage.items():
            self._damage.setdefault(key.id, damage.description)
        return self._damage

    def acknowledged(self) -> dict[str, str]:
        """Who has acknowledged damage, when and why, by the id of the damage."""
        for id, note in self._repairs.acknowledged.items():
            self._acknowledged[id] = f"{note.who} at {note.ts}, with the reason {note.reason!r}"
        return self._acknowledged

    @property
    def has_other_signer(self) -> bool:
        """Whether a commit has a valid signature by a key that may not sign it."""
        return self._signers.has_other_signer

    @property
    def unused_last_key(self) -> str | None:
        """The fingerprint of the last key given, if an earlier one has signed the newest commit."""
        keys = self._signers.keys
        is_unused = self._signers.last_authentic and keys.current != keys.trusted[-1]
        return fingerprint(keys.trusted[-1]) if is_unused else None

    def _check_commit(self, commit: ParsedCommit) -> None:
        report = self._report
        if len(self._damage) + len(report.damage) < MAX_DAMAGE_KEPT:
            evidence = commit.day, self._prev, commit.data
            report.commit_damage = cache(partial(acknowledgeable, DamageKind.LEDGER, commit.file, *evidence))
        else:
            # All further failures count as one piece of damage, which nobody can have acknowledged.
            report.commit_damage = partial(acknowledgeable, DamageKind.LEDGER, "", "more")
        self._signers.check(commit)
        require_seal(commit)
        for failure in commit.failures:
            report.add(failure)
        self._sequence.check(commit)
        check_escalate_records(commit, report)
        if commit.is_authentic:
            self._repairs.check(commit)
        report.commit_damage = None
