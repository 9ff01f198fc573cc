"""The two ends of the ledger, which the chain alone does not hold in place."""

from compsuite.verify import names
from compsuite.verify.commits import Commit
from compsuite.verify.period import Export
from compsuite.verify.records import NO_HASH, Record
from compsuite.verify.report import Criterion, Report, quote
from compsuite.verify.sequence import starts_run
from compsuite.verify.signers import Signers


def check_origin(first: Commit, prunes: list[Record], report: Report) -> None:
    """The ledger begins with the first line ever, or right after a recorded prune."""
    if first.first_prev == NO_HASH or not first.entries:
        return
    for prune in prunes:
        if first.first_prev == prune["last_hash"]:
            report.note(f"the days up to {quote(prune['day'])} were pruned, as a RETAIN record says")
            return
    wanted = f"prev {quote(prunes[-1]['last_hash'])}, where the prune ended" if prunes else f"prev {NO_HASH}"
    found = f"{quote(first.first_prev)}: earlier lines or days are missing, and no prune records that"
    report.fail(Criterion.CHAIN, first.file, first.first_line, wanted, found)


def check_tail(tail: Commit, report: Report, *, after_stop: bool) -> None:
    """What follows the last SEAL is an unfinished commit, if a writer could have left it."""
    for fault in tail.faults:
        report.add(fault)
    if tail.faults:
        return
    if report.export:
        report.fail(Criterion.SIGNATURES, tail.file, tail.first_line, "a SEAL to end the export", "none")
    elif after_stop and tail.entries and not starts_run(tail.entries[0][2]):
        found = f"an unsealed {quote(tail.entries[0][2]['verb'])} record"
        report.fail(Criterion.SIGNATURES, tail.file, tail.first_line, "nothing after a clean stop", found)
    else:
        lines = tail.last_line - tail.first_line + 1
        report.unfinished = f"{tail.file}:{tail.first_line}: a last commit without its SEAL ({lines} lines)"


def check_last_signer(head: Commit, signers: Signers, report: Report) -> None:
    if not (keys := signers.overdue()):
        return
    if report.export or report.until:
        report.unproven.append(f"The last key given signed nothing here; the newest signer is {keys[1]}.")
    else:
        expected = f"the newest SEAL to be signed by the last key, {keys[0]}"
        report.fail(Criterion.SIGNATURES, head.file, head.last_line, expected, keys[1])


def check_export(
    export: Export, days: list[str], first: Commit | None, head: Commit | None, report: Report
) -> None:
    for day in sorted(set(export.days) ^ set(days)):
        words = ("this day's file", "none") if day in export.days else ("no such day in the export", "one")
        report.fail(Criterion.DAYS, names.ledger_name(day), 1, *words)
    if first and first.first_prev != export.first_prev:
        expected = f"prev {quote(export.first_prev)}, as {names.EXPORT} says"
        report.fail(Criterion.CHAIN, first.file, 1, expected, quote(first.first_prev))
    if head and head.last_hash != export.last_hash:
        expected = f"a last line with the hash {quote(export.last_hash)}, as {names.EXPORT} says"
        report.fail(Criterion.CHAIN, head.file, head.last_line, expected, quote(head.last_hash))
    report.unproven.append(
        f"{names.EXPORT} is not signed: only anchors can show that no commit was left off either end."
    )
    if rewritten := [
        name for name in export.omitted if not (names.tells_of_other_days(name) or names.day_of(name))
    ]:
        report.unproven.append(
            f"{len(rewritten)} files of the period were left out as rewritten later, which only the whole"
            f" folder can show; the first is {quote(rewritten[0])}."
        )
