"""The page of `fleet --html`: the hosts that need attention, and then all of them."""

from typing import Any

from compsuite.report.rendering import page_template, shared_values

MAX_DETAILED = 500


def render_fleet(url: str, rows: list[dict[str, Any]], unwell: list[dict[str, Any]]) -> bytes:
    """The page for the rows of `fleet --json`. `unwell` are those that are not alive and verified."""
    with_remarks = [row for row in rows if row["problems"] or row["notes"]]
    with_remarks.sort(key=lambda row: (row["verified"], row["state"] == "alive", not row["problems"]))
    values = {"url": url, "rows": rows, "unwell": unwell, "with_remarks": with_remarks, "limit": MAX_DETAILED}
    return page_template("fleet.html").render(shared_values() | values).encode()
