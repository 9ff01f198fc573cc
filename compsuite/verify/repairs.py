"""Reads what the ledger says of repairs, of acknowledged damage, and of commits that were lost."""

from collections import deque

from compsuite.verify.commits import ParsedCommit
from compsuite.verify.damage import DamageKey, DamageKind, RepairNote, acknowledgeable
from compsuite.verify.records import Record, dig, strings
from compsuite.verify.report import Criterion, Failure, Report, as_text, quote

MAX_REPAIRS_LISTED = 200
MAX_LOSSES = 10_000
MAX_REASON_CHARACTERS = 1000


class RepairCheck:
    """Collects the repair records of the whole ledger, since a later repair matters to any period."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._repairs: deque[tuple[RepairNote, str]] = deque(maxlen=MAX_REPAIRS_LISTED)
        self._repair_count = 0
        self._acknowledged: dict[str, RepairNote] = {}
        self._losses: list[tuple[list[str], Failure, DamageKey]] = []
        """Each loss of commits that the writer has recorded, with the times between which they were made."""

    def check(self, commit: ParsedCommit) -> None:
        """Collect a commit's repairs and losses.

        Pass only authentic commits, since no other may excuse damage.
        """
        for line, _, record in commit.by_verb["REVIEW"]:
            if record.get("detail") == "repair":
                self._repairs.append((_note_of(commit, line, record), _what_was_done(record)))
                self._repair_count += 1
            elif record.get("detail") == "acknowledge" and isinstance(items := record.get("damage"), list):
                ids = strings([dig(item, "id") for item in items])
                self._acknowledged |= dict.fromkeys(ids, _note_of(commit, line, record))
        for line, text, record in commit.by_verb["CLASSIFY"]:
            lost = strings(dig(record, "event", "state", "lost"))
            if record.get("detail") == "ledger-damaged" and lost and len(self._losses) < MAX_LOSSES:
                found = quote(str(dig(record, "event", "reason")).removesuffix(". Run `compsuite verify`"))
                expected = (
                    f"the commits between {quote(lost[0]) if lost[0] else 'the start'} and {quote(lost[-1])}"
                )
                failure = Failure(
                    Criterion.CHAIN, commit.file, line, expected, f"that they are lost: {found}"
                )
                self._losses.append(
                    (lost, failure, acknowledgeable(DamageKind.LOST_COMMITS, commit.file, text))
                )

    def finish(self, *, accept_acknowledged: bool) -> None:
        """Fail the losses that touch the period, note each repair, and mark the acknowledged damage."""
        report = self._report
        for lost, failure, key in self._losses:
            report.muted = lost[-1] < (report.since or "") or lost[0] > (report.until or lost[0])
            report.add(failure, key)
        report.muted = False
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
    counts = {
        "rewritten": "files rewritten",
        "quarantined": "files put in quarantine",
        "unproven_errors": "Error lines that the ledger lacks, and that are now only in the quarantine",
    }
    done = [f"{words}: {quote(record[name])}" for name, words in counts.items() if record.get(name)]
    return "; ".join(done) or "no file was changed"
