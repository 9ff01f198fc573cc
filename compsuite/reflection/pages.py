"""The text of a reflection and of a daily summary."""

import statistics
from collections.abc import Iterator
from typing import Any

from compsuite.config.rules import DEFAULT_RULE
from compsuite.records.text import pluralize
from compsuite.records.times import day_of, duration, seconds_of
from compsuite.reflection.markdown import code, page, plain, severity_table, table
from compsuite.reflection.self_check import SelfCheck
from compsuite.state.findings import Findings
from compsuite.state.state import State
from compsuite.state.tallies import ReflectionPeriod, WindowCounts
from compsuite.state.windows import ChangeWindow, Windows

BUSIEST_PATHS = 10
# It takes two events just to create a file and finish writing it.
MIN_BUSY_EVENTS = 3
MAX_GROUPS_LISTED = 20
MAX_FINDINGS_LISTED = 50
SURGE_FACTOR = 5
MIN_SURGE_EVENTS = 10


def reflection_page(state: State, check: SelfCheck, ts: str) -> bytes:
    """Render the reflection on the current period, which ends at `ts`. Empty sections are left out."""
    activity, period = state.activity, state.activity.period
    anomalies = [f"- {line}" for line in _anomalies(period, activity.earlier_periods, ts)]
    busiest = [(n, code(path)) for path, n in period.paths.most_common(BUSIEST_PATHS) if n >= MIN_BUSY_EVENTS]
    errors = period.severities.get("Error", 0)
    figures = f"Errors in this period: {errors}. New lines in escalations.log: {check.lines}."
    return page(
        f"# Reflection {activity.reflections + 1}",
        f"{pluralize(period.actions, 'action')} from {period.started} to {ts}, through commit"
        f" {state.position.commit}.",
        *(_events(period) if period.severities else ["There were no events."]),
        *(["## Busiest paths", table(["Events", "Path"], busiest)] if busiest else []),
        *_planned_changes(state.windows, period.window_counts, period.started, ts),
        *(["## Anomalies", "\n".join(anomalies)] if anomalies else []),
        "## Self-check",
        f"PASS. {figures}{' They are the same lines.' * bool(errors)}"
        if check.passed
        else f"FAIL. {figures} The file does not hold what the ledger says; run `compsuite verify`.",
    )


def _events(period: ReflectionPeriod) -> Iterator[str]:
    """Yield the blocks that count the events by severity, and group them by rule, folder and actor."""
    yield from ("## Events by severity", severity_table(period.severities))
    yield f"Escalations fired: {period.escalations}."
    groups = period.first_groups(MAX_GROUPS_LISTED)
    columns: dict[str, list[object]] = {
        "Events": [count for _, count in groups],
        "Severity": [group.severity for group, _ in groups],
        "Rule": [group.rule if group.rule != DEFAULT_RULE else "" for group, _ in groups],
        "Folder": [code(group.folder or "/") for group, _ in groups],
        "Actor": [plain(group.actors) for group, _ in groups],
        "First file": [
            code(period.examples[group]) if group in period.examples else "" for group, _ in groups
        ],
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    yield "## Events by folder, rule and actor"
    if groups:
        yield table(list(columns), zip(*columns.values(), strict=True))
    if more := sum(period.severities.values()) - sum(count for _, count in groups):
        totals = ", ".join(f"`{rule}` {count}" for rule, count in period.rules.items())
        yield f"Not in the table: {pluralize(more, 'event')}." + f" In all, by rule: {totals}." * bool(totals)


def summary_page(state: State, day: str) -> bytes:
    """Render the summary of a day that has ended."""
    counts = state.activity.days[day]
    tallies = sorted(
        counts.rules.items(), key=lambda item: (not item[0].startswith("Error"), -item[1]["count"])
    )
    gaps = [
        (start, end, duration(seconds_of(end) - seconds_of(start)), plain(cause))
        for start, end, cause in counts.gaps
    ]
    gaps += [
        (start, "not over", "", plain(f"{path} was lost"))
        for path, start in state.activity.lost_since.items()
        if day_of(start) <= day and path in state.coverage.lost
    ]
    return page(
        f"# Daily summary for {day}",
        f"Through commit {state.position.commit}.",
        "## Events by severity",
        severity_table(counts.severities),
        "## Warnings and Errors by rule",
        table(
            ["Severity", "Rule", "Events", "Examples"],
            [
                (*key.split(" "), tally["count"], ", ".join(map(code, tally["examples"])))
                for key, tally in tallies
            ],
        ),
        *_open_findings(state.findings),
        *_planned_changes(state.windows, counts.window_counts, f"{day}T00", f"{day}T24"),
        "## Gaps in coverage",
        table(["From", "To", "Length", "Cause"], gaps),
        *([f"And {counts.more_gaps} more gaps."] if counts.more_gaps else []),
    )


def _open_findings(findings: Findings) -> Iterator[str]:
    """Yield the blocks of the section on the findings that are open when the summary is written."""
    ranked = sorted(findings.open.values(), key=lambda finding: finding.sort_key)
    rows = [
        (it.id, it.status, day_of(it.created), it.count, plain(it.owner), plain(it.title))
        for it in ranked[:MAX_FINDINGS_LISTED]
    ]
    yield from ("## Open findings", table(["Finding", "Status", "Opened", "Count", "Owner", "Title"], rows))
    if more := len(ranked) - len(rows):
        yield f"And {more} more. `compsuite findings` lists them all."


def _anomalies(period: ReflectionPeriod, earlier: list[dict[str, Any]], ts: str) -> Iterator[str]:
    """Yield a sentence for each way in which the period differs from the earlier ones."""
    if period.failures:
        yield f"Failed reads and writes: {period.failures}."
    if not earlier:
        return
    for rule, count in period.rules.items():
        if not any(rule in past["rules"] for past in earlier):
            before = "period" if len(earlier) == 1 else f"{len(earlier)} periods"
            yield f"Rule `{rule}` matched {count} here, and nothing in the {before} before."
    for severity, count in period.severities.items():
        rate = _per_minute(count, period.started, ts)
        usual = statistics.median(
            _per_minute(past["severities"].get(severity, 0), past["started"], past["ended"])
            for past in earlier
        )
        if count >= MIN_SURGE_EVENTS and rate > SURGE_FACTOR * usual:
            yield f"{severity} events came at {rate:.1f} a minute; the median before was {usual:.1f}."


def _per_minute(count: int, start: str, end: str) -> float:
    return 60 * count / max(1.0, seconds_of(end) - seconds_of(start))


def _planned_changes(windows: Windows, window_counts: WindowCounts, start: str, end: str) -> Iterator[str]:
    """Yield the blocks of the section on planned changes, or nothing if no window was open in this time.

    For each window, the section says who opened it and why, and which events it covered.
    """
    known = {
        window["id"]: window
        for window in windows.known()
        if window["id"] in window_counts or (window["opened"] <= end and window.get("ended", end) >= start)
    }
    if known or window_counts:
        yield "## Planned changes"
    for window_id in known | window_counts:
        yield f"### Window {window_id}"
        if window_id in known:
            yield _describe_window(known[window_id])
        rows = [
            (rule, tally["count"], tally["lowered"], ", ".join(map(code, tally["examples"])))
            for rule, tally in window_counts.get(window_id, {}).items()
        ]
        head = ["Rule", "Events", "Lowered from Error", "Examples"]
        yield table(head, rows) if rows else "It covered nothing in this period."


def _describe_window(window: ChangeWindow) -> str:
    rules = f" under the rules {', '.join(window['rules'])}" if window["rules"] else ""
    closed = f" Closed by {plain(window['closed_by'])} at {window['ended']}." if "closed_by" in window else ""
    return (
        f"Opened by {plain(window['who'])} at {window['opened']}, until {window['expires']}, for"
        f" {', '.join(map(code, window['paths']))}{rules}. Reason: {plain(window['reason'])}.{closed}"
    )
