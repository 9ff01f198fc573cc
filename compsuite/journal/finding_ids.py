"""Giving each Error the id of the finding that it joins, just before its commit.

The id is sealed as part of the event. So a message has it at every attempt, even after the finding is closed.
"""

from collections.abc import Iterable

from compsuite.paths.roots import Roots
from compsuite.paths.tree import nearest
from compsuite.records.events import add_fields, is_alert_test
from compsuite.records.fields import Record
from compsuite.records.shapes import is_well_formed
from compsuite.state.findings import Findings, finding_id


def name_findings(records: Iterable[Record], findings: Findings, ts: str) -> None:
    """Set `finding` in each Error among the records, for a commit at the time `ts`.

    `findings` knows only what is committed. So this follows the records that open or close a finding, or that
    change the roots, as `Findings.apply` will.
    """
    roots, log_folder = findings.roots, findings.log_folder
    ids: dict[tuple[str, str], str | None] = {}
    """The open finding of each rule and root that the records have touched, or None if they closed it."""

    def join(rule: str, root: str, id_if_new: str) -> str:
        committed = findings.open_for(rule, root)
        ids[rule, root] = id = ids.get((rule, root), committed and committed.id) or id_if_new
        return id

    for record in records:
        verb = record["verb"]
        if verb == "CLASSIFY":
            if (
                record["severity"] == "Error"
                and is_well_formed(record)
                and not is_alert_test(record["event"])
            ):
                event = record["event"]
                root = nearest(event["path"], roots) or log_folder
                add_fields(event, {"finding": join(event["rule"], root, finding_id(ts, record["action_id"]))})
        elif verb in ("RUN", "REFLECT", "REVIEW") and is_well_formed(record):
            if verb != "REVIEW" and "config" in record:
                roots, log_folder = Roots.of(record["config"]).top_folders, record["config"]["logs"]["dir"]
            elif verb == "REVIEW" and record["detail"] == "file":
                join(record["rule"], record["root"], record["finding"])
            elif verb == "REVIEW" and record["detail"] == "approve" and "finding" in record:
                ids[record["rule"], record["root"]] = None
