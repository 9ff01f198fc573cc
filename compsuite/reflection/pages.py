"""The text of a reflection and of a daily summary."""

from compsuite.records.times import day_of, duration, seconds_of
from compsuite.reflection.anomalies import anomalies
from compsuite.reflection.markdown import code, page, severity_table, table
from compsuite.reflection.selfcheck import SelfCheck
from compsuite.reflection.windows import planned_changes
from compsuite.state.state import State

BUSIEST_PATHS = 10


def reflection_page(state: State, check: SelfCheck, ts: str) -> bytes:
    activity, window = state.activity, state.activity.period
    found = [f"- {line}" for line in anomalies(window, activity.earlier, ts)]
    errors = window.severities.get("Error", 0)
    figures = f"Errors in this window: {errors}. Lines in escalations.log: {check.lines}."
    return page(
        f"# Reflection {activity.reflections + 1}",
        f"{window.actions} actions from {window.started} to {ts}, through commit {state.position.commit}.",
        "## Events by severity",
        severity_table(window.severities),
        f"Escalations fired: {window.escalations}.",
        "## Busiest paths",
        table(["Events", "Path"], [(count, code(path)) for path, count in window.busiest(BUSIEST_PATHS)]),
        *planned_changes(state.windows, window.covered, window.started, ts),
        "## Anomalies",
        "\n".join(found) or ("None." if activity.earlier else "There is no earlier window to compare with."),
        "## Self-check",
        f"PASS. {figures} They are the same lines."
        if check.passed
        else f"FAIL. {figures} The file does not hold what the ledger says; run `compsuite verify`.",
    )


def summary_page(state: State, day: str) -> bytes:
    tally = state.activity.days[day]
    groups = sorted(
        tally.rules.items(), key=lambda item: (not item[0].startswith("Error"), -item[1]["count"])
    )
    gaps = [
        (start, end, duration(seconds_of(end) - seconds_of(start)), code(cause))
        for start, end, cause in tally.gaps
    ]
    gaps += [
        (start, "not over", "", code(f"{path} was lost"))
        for path, start in state.activity.lost_since.items()
        if day_of(start) <= day and path in state.coverage.lost
    ]
    return page(
        f"# Daily summary for {day}",
        f"Through commit {state.position.commit}.",
        "## Events by severity",
        severity_table(tally.severities),
        "## Warnings and Errors by rule",
        table(
            ["Severity", "Rule", "Events", "Examples"],
            [
                (*key.split(" "), group["count"], ", ".join(map(code, group["examples"])))
                for key, group in groups
            ],
        ),
        *planned_changes(state.windows, tally.covered, f"{day}T00", f"{day}T24"),
        "## Gaps in coverage",
        table(["From", "To", "Length", "Cause"], gaps),
        *([f"And {tally.more_gaps} more gaps."] if tally.more_gaps else []),
    )
