"""An audit's report: Recorded, Found, Filed, Deferred."""

from collections.abc import Iterator

from compsuite.findings.audit import Outcome
from compsuite.findings.failures import LoggedFailure
from compsuite.findings.page import so_many
from compsuite.reflection.markdown import code, page
from compsuite.state.findings import PRIORITIES

MAX_CITED = 5
_ORDER = ("defect", *PRIORITIES, "mend", "harmless")
_LABELS = {"defect": "Defect", "mend": "Stale", "harmless": "No harm"}


def advice_page(number: int, after: int, through: int, outcome: Outcome, filed: list[str]) -> bytes:
    """`filed` says, for each result in turn, what was done about it."""

    def cited(leads: list[LoggedFailure]) -> str:
        return ", ".join(dict.fromkeys(outcome.places[lead.place] for lead in leads[:MAX_CITED]))

    results = sorted(zip(outcome.found, filed, strict=True), key=lambda x: _ORDER.index(x[0][1].verdict))
    parts = {
        "Recorded": _recorded(outcome),
        "Found": (
            f"{_LABELS.get(r.verdict, f'For a person ({r.verdict})')}: {cause}: {r.text}. {cited(r.leads)}"
            for (cause, r), _ in results
        ),
        "Filed": (f"{done}: {cause}. {cited(r.leads)}" for (cause, r), done in results if done),
        "Deferred": (
            f"{g.cause}: {so_many(g.count, 'lead')}, from {cited([g.first])}" for g in outcome.deferred
        ),
    }
    blocks = [
        f"## {title}\n\n" + ("\n".join(f"- {entry}" for entry in entries) or "Nothing.")
        for title, entries in parts.items()
    ]
    scope = f"Commits {after + 1} to {through}. Queries used: {outcome.queries}."
    return page(f"# Audit {number}", scope, *blocks)


def _recorded(outcome: Outcome) -> Iterator[str]:
    for group in sorted(outcome.recorded.values(), key=lambda group: group.urgency):
        for lead in group.listed:
            yield f"{outcome.places[lead.place]} {group.cause} {code(lead.text)}"
        if group.last and (more := group.count - len(group.listed)):
            yield f"{outcome.places[group.last.place]} {group.cause}: the last of {more} more"
