"""Reads what the ledger says of repairs, of acknowledged damage, and of commits that were lost."""

from collections import deque

from compsuite.verify.commits import ParsedCommit
from compsuite.verify.damage import DamageKind, RepairNote, lasting
from compsuite.verify.records import Record, dig, strings
from compsuite.verify.report import Criterion, Failure, Report, as_text, quote

MAX_REPAIRS_LISTED = 200
MAX_REASON_CHARACTERS = 1000


class RepairCheck:
    """Collects the repair records of the whole ledger, since a later repair matters to any period."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._repairs: deque[tuple[RepairNote, str]] = deque(maxlen=MAX_REPAIRS_LISTED)
        self._repair_count = 0
        self._acknowledged: dict[str, RepairNote] = {}

    def check(self, commit: ParsedCommit) -> None:
        """Take in a commit that is authentic. No other may excuse anything."""
        for line, _, record in commit.by_verb["REVIEW"]:
            if record.get("detail") == "repair":
                self._repairs.append((_note_of(commit, line, record), _what_was_done(record)))
                self._repair_count += 1
            elif record.get("detail") == "acknowledge" and isinstance(items := record.get("damage"), list):
                ids = strings([dig(item, "id") for item in items])
                self._acknowledged |= dict.fromkeys(ids, _note_of(commit, line, record))
        for line, text, record in commit.by_verb["CLASSIFY"]:
            if record.get("detail") == "ledger-damaged" and dig(record, "event", "state", "lost"):
                found = f"the writer's word that some were lost: {quote(dig(record, 'event', 'reason'))}"
                failure = Failure(Criterion.CHAIN, commit.file, line, "all commits that were made", found)
                self._report.add(failure, lasting(DamageKind.LOST_COMMITS, commit.file, text))

    def finish(self, *, accept_acknowledged: bool) -> None:
        """Note each repair, and mark the damage that is acknowledged."""
        report = self._report
        report.repairs = [note for note, _ in self._repairs]
        report.notes[:0] = (
            as_text(f"repaired by {note.who} at {note.ts}: {note.reason} ({done})")
            for note, done in self._repairs
        )
        report.notes_omitted += self._repair_count - len(self._repairs)
        for key, damage in report.damage.items():
            damage.acknowledgement = self._acknowledged.get(key.id) if key.id else None
        if accept_acknowledged:
            report.drop_acknowledged(self._acknowledged)


def _note_of(commit: ParsedCommit, line: int, record: Record) -> RepairNote:
    reason = record.get("reason")
    reason = reason[:MAX_REASON_CHARACTERS] if isinstance(reason, str) else quote(reason)
    return RepairNote(quote(record.get("who")), quote(record.get("ts")), reason, f"{commit.file}:{line}")


def _what_was_done(record: Record) -> str:
    rewritten, quarantined = (quote(record.get(name)) for name in ("rewritten", "quarantined"))
    return f"files written again: {rewritten}, files put in quarantine: {quarantined}"
