"""The section on windows for planned changes: who opened each and why, and what it covered."""

from collections.abc import Iterator

from compsuite.reflection.markdown import code, table
from compsuite.state.tallies import WindowCounts
from compsuite.state.windows import ChangeWindow, Windows


def planned_changes(windows: Windows, covered: WindowCounts, start: str, end: str) -> Iterator[str]:
    """Blocks for each window that was open at some time from `start` to `end`; none if there was none."""
    known = {
        window["id"]: window
        for window in windows.known()
        if window["id"] in covered or (window["opened"] <= end and window.get("ended", end) >= start)
    }
    if known or covered:
        yield "## Planned changes"
    for name in known | covered:
        yield f"### Window {name}"
        if name in known:
            yield _about(known[name])
        rows = [
            (rule, group["count"], group["lowered"], ", ".join(map(code, group["examples"])))
            for rule, group in covered.get(name, {}).items()
        ]
        head = ["Rule", "Events", "Lowered from Error", "Examples"]
        yield table(head, rows) if rows else "It covered nothing in this period."


def _about(window: ChangeWindow) -> str:
    rules = f" under the rules {', '.join(window['rules'])}" if window["rules"] else ""
    closed = f" Closed by {code(window['closed_by'])} at {window['ended']}." if "closed_by" in window else ""
    return (
        f"Opened by {code(window['who'])} at {window['opened']}, until {window['expires']}, for"
        f" {', '.join(map(code, window['paths']))}{rules}. Reason: {code(window['reason'])}.{closed}"
    )
