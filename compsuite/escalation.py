"""The escalation gate: the one function that decides whether an event is brought to a person's attention.

Only `journal/recorder.py` calls it. `journal/post_commit.py` then writes `escalations.log`.
"""

from functools import lru_cache

from compsuite.records.severity import Severity


@lru_cache(maxsize=16)
def should_escalate(severity: Severity | str) -> bool:
    """Return True exactly when the severity ranks above Warning."""
    return Severity(severity).rank > Severity.WARNING.rank


MARKER = "!!! "


def marked(lines: str) -> str:
    """Put the marker before each of these escalation lines, as they are shown on standard error."""
    return "".join(f"{MARKER}{line}\n" for line in lines.split("\n")[:-1])
