"""Renders a report as text that is safe to show on a terminal."""

from collections.abc import Iterator

from compsuite.verify.damage import RepairNote
from compsuite.verify.report import Criterion, Report, as_text

MAX_GAPS_SHOWN = 20
MAX_DAMAGE_SHOWN = 50


def render_report(report: Report) -> str:
    """The text that `compsuite verify` prints."""
    return "\n".join(map(_escape_controls, _lines(report)))


def _escape_controls(text: str) -> str:
    """The text with control, bidirectional and undecodable characters spelt out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in as_text(text))


def _lines(report: Report) -> Iterator[str]:
    yield f"Log folder: {report.folder}"
    if period := _period_text(report):
        yield f"PERIOD ONLY: {period}. Nothing outside it is vouched for."
    if report.commits:
        yield (
            f"Checked {report.commits:,} commits, {report.records:,} records and {report.events:,} events,"
            f" from {report.first_ts} to {report.last_ts}"
        )
    for fingerprint in report.keys:
        yield f"Signed by {fingerprint}"
    yield ""
    for criterion in Criterion:
        status = report.status(criterion)
        yield f"{status.upper() if status == 'fail' else status:8}{criterion:13}{criterion.meaning}"
        kept = [failure for failure in report.failures if failure.criterion is criterion]
        for failure in kept:
            yield f"    {failure}"
        if rest := report.counts[criterion] - len(kept):
            yield f"    and {rest:,} more"
    gaps = [f"{gap.start} to {gap.end or 'now'}: {gap.reason}" for gap in report.gaps[:MAX_GAPS_SHOWN]]
    yield from _section("Unfinished, and not taken as evidence", list(filter(None, [report.unfinished])))
    yield from _section("Pending, until the writer goes on or restarts", report.pending)
    yield from _section("Nothing was watching", gaps, len(report.gaps) + report.gaps_omitted - len(gaps))
    yield from _acknowledged(report)
    yield from _section("Notes", report.notes, report.notes_omitted)
    yield from _section("Unproven", report.unproven)
    yield ""
    if report.ok:
        verdict = f"PASS, for this period only: {period}" if period else "PASS"
        verdict += ", up to the last finished commit" if report.unfinished else ""
        verdict += ", with the acknowledged damage listed above" if report.acknowledged else ""
        yield verdict
    for advice in report.diagnosis.values():
        yield f"FAIL: {advice}"


def _acknowledged(report: Report) -> Iterator[str]:
    """The acknowledged damage, under who acknowledged it, when and why."""
    by_note: dict[RepairNote, list[str]] = {}
    for damage in report.damage.values():
        if note := damage.acknowledgement:
            by_note.setdefault(note._replace(location=""), []).append(damage.description)
    for note, descriptions in by_note.items():
        title = f"Damage acknowledged by {note.who} at {note.ts}, with the reason {note.reason!r}"
        shown = descriptions[:MAX_DAMAGE_SHOWN]
        yield from _section(title, shown, len(descriptions) - len(shown))


def _period_text(report: Report) -> str | None:
    """The period that the verdict covers, in words, or None if it covers the whole history."""
    if not (report.since or report.until or report.export):
        return None
    span = f"{report.since or 'the start'} to {report.until or 'the newest commit'}"
    return f"an export of {span}" if report.export else span


def _section(title: str, items: list[str], omitted: int = 0) -> Iterator[str]:
    if items:
        yield from ("", f"{title}:", *(f"    {item}" for item in items))
    if omitted:
        yield f"    and {omitted:,} more"
