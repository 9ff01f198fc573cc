"""Bringing up to date the findings in a checkpoint or base file of version 0.1.0.

That version had no criteria for mode and owner, did not keep how much of a finding was tested, and opened a
critical finding for `test-alert`.
"""

from typing import Any

from compsuite.state.acceptance import ATTRIBUTES, NOT_WORLD_WRITABLE
from compsuite.state.findings import Finding, Findings


def stored_finding(**fields: Any) -> Finding:
    """Make a finding from its stored fields."""
    finding = Finding(**fields)
    if "tested" not in fields:
        _upgrade(finding)
    return finding


def stored_findings(**fields: Any) -> Findings:
    """Make the findings from their stored fields, with none open that `_upgrade` has closed."""
    findings = Findings(**fields)
    for key in [key for key, finding in findings.open.items() if finding.status == "done"]:
        findings.closed.append(findings.open.pop(key))
    return findings


def _upgrade(finding: Finding) -> None:
    if finding.status != "done" or finding.is_alert_test:
        finding.revision += 1  # Its file is written again.
    if finding.is_alert_test:
        finding.status, finding.priority, finding.title = "done", "low", "a test of the alert path"
        return
    acts = [action for action in finding.history if action["act"] not in ("approve", "mend")]
    has_passed = acts and acts[-1]["act"] == "check" and "its criteria hold" in acts[-1]["reason"]
    if has_passed and finding.status in ("review", "done"):
        finding.tested = finding.count - finding.unchecked
    if finding.status != "done" and finding.confidence == "observed" and finding.priority != "critical":
        restored = [it for it in finding.criteria.values() if it.get("sha256") or it["test"] == "folder"]
        for criterion in restored:
            criterion |= dict.fromkeys(ATTRIBUTES)
        for criterion in finding.criteria.values():
            criterion |= NOT_WORLD_WRITABLE if criterion["test"] in ("not-setuid", "readable") else {}
        finding.needs_lookup = bool(restored or (finding.unchecked and finding.violation == "change"))
