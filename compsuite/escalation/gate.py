"""The one decision on whether an event reaches a person."""

from compsuite.records.severity import Severity


def should_escalate(severity: Severity | str) -> bool:
    """True exactly when the severity ranks above Warning."""
    return Severity(severity).rank > Severity.WARNING.rank
