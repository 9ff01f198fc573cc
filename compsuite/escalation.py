"""The one decision on whether an event reaches a person."""

from functools import lru_cache

from compsuite.records.severity import Severity


@lru_cache(maxsize=16)
def should_escalate(severity: Severity | str) -> bool:
    """True exactly when the severity ranks above Warning."""
    return Severity(severity).rank > Severity.WARNING.rank


MARKER = "!!! "


def marked(lines: str) -> str:
    return "".join(f"{MARKER}{line}\n" for line in lines.split("\n")[:-1])
