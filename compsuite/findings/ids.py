"""Finding a finding by what a person has typed: its id, the start of its id, or its file's path."""

from compsuite.errors import UsageError
from compsuite.state.findings import Finding, Findings

MAX_LISTED = 5


def id_in(typed: str) -> str:
    """Return the id, or the start of one, in what was typed."""
    return typed.strip().rpartition("/")[2].removesuffix(".md")


def find(findings: Findings, typed: str) -> Finding:
    """Return the one finding that is meant, or raise UsageError.

    The part after the date will do too, since the ids of one day differ only there. Closed findings count as
    well, so that a command that is repeated cannot act on another finding.
    """
    start = id_in(typed).lower()
    found = [
        finding
        for finding in findings
        if start and (finding.id.lower().startswith(start) or finding.id.rpartition("-")[2].startswith(start))
    ]
    if not found:
        raise UsageError(
            f"there is no open finding {id_in(typed) or repr(typed):.100}. `compsuite findings` lists them."
        )
    if len(found) > 1:
        ids = ", ".join(finding.id for finding in found[:MAX_LISTED]) + ", ..." * (len(found) > MAX_LISTED)
        raise UsageError(f"{id_in(typed)} is the start of {len(found)} ids: {ids}. Type more of it.")
    return found[0]
