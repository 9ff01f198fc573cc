"""The text of a standing audit's report, with its sections Recorded, Found, Filed and Deferred."""

from collections.abc import Iterator

from compsuite.findings.audit import AuditResult
from compsuite.findings.failures import LoggedFailure
from compsuite.records.text import pluralize
from compsuite.reflection.markdown import code, page
from compsuite.state.findings import PRIORITIES

MAX_CITED = 5
_ORDER = ("defect", *PRIORITIES, "mend", "harmless")
_LABELS = {"defect": "Defect", "mend": "Stale", "harmless": "No harm"}


def audit_report_page(number: int, after: int, through: int, outcome: AuditResult, filed: list[str]) -> bytes:
    """Render the report on the commits after `after`, up to and including `through`.

    `filed` has one string for each of `outcome.found`: what was done about it, or "" for nothing.
    """

    def cited(failures: list[LoggedFailure]) -> str:
        return ", ".join(dict.fromkeys(outcome.places[failure.place] for failure in failures[:MAX_CITED]))

    results = sorted(zip(outcome.found, filed, strict=True), key=lambda x: _ORDER.index(x[0][1].verdict))
    parts = {
        "Recorded": _recorded(outcome),
        "Found": (
            f"{_label(result.verdict)}: {cause}: {result.text}. {cited(result.failures)}"
            for (cause, result), _ in results
        ),
        "Filed": (f"{done}: {cause}. {cited(result.failures)}" for (cause, result), done in results if done),
        "Deferred": (
            f"{group.cause}: {pluralize(group.count, 'failure')}, from {cited([group.first])}"
            for group in outcome.deferred
        ),
    }
    blocks = [
        f"## {title}\n\n" + ("\n".join(f"- {entry}" for entry in entries) or "Nothing.")
        for title, entries in parts.items()
    ]
    scope = f"Commits {after + 1} to {through}. Queries used: {outcome.queries}."
    if not (outcome.recorded or outcome.found or outcome.deferred):
        scope += " CompSuite had no failure in them, so there is nothing to do."
    return page(f"# Audit {number}", scope, *blocks)


def _label(verdict: str) -> str:
    return _LABELS.get(verdict, f"For a person ({verdict})")


def _recorded(outcome: AuditResult) -> Iterator[str]:
    """Yield a line for each listed failure, and one for the unlisted rest of each group."""
    for group in sorted(outcome.recorded.values(), key=lambda group: group.sort_key):
        for failure in group.listed:
            yield f"{outcome.places[failure.place]} {group.cause} {code(failure.text)}"
        if group.last and (more := group.count - len(group.listed)):
            yield f"{outcome.places[group.last.place]} {group.cause}: the last of {more} more"
