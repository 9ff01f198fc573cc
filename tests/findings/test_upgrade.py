"""Findings whose Errors or whose checkpoint version 0.1.0 wrote."""

import json
from pathlib import Path

import pytest

from compsuite.journal.recorder import Recorder
from compsuite.state.codec import decode_state
from compsuite.state.state import State
from tests.findings.helpers import FINAL_FILES_RULE, assert_consistent, frozen_on_day, only_finding, run
from tests.report.pages import approval, report, started
from tests.verify.forger import error

CHECKPOINT = Path(__file__).parents[1] / "fixtures/format-1/logs/.state.json"


def scan_without_previous_fields(site):
    """Scan as that version did: its events do not say what the mode and the owner were."""

    def file_event(recorder, event, *rest):
        for name in ("previous_mode", "previous_uid", "previous_gid"):
            event.pop(name, None)
        real(recorder, event, *rest)

    real = Recorder.file_event
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Recorder, "file_event", file_event)
        site.scan()


@pytest.mark.parametrize("keep_days", [0, 1])
def test_the_earlier_mode_is_looked_up_in_the_ledger_or_a_person_must_decide(site, keep_days):
    site.configure(rules=[FINAL_FILES_RULE], logs={"keep_days": keep_days})
    (call := site.write("call.wav")).chmod(0o640)
    with frozen_on_day(1):
        site.scan()
        call.chmod(0o666)
        scan_without_previous_fields(site)
        assert "change it to 0640" in run("drain")
        call.chmod(0o640)
    with frozen_on_day(2):
        site.scan()
        assert "0666" not in str(only_finding()["acceptance"])
        expected = "only 1 of its 2 Errors are still in the ledger" if keep_days else "2 of 2 Errors tested"
        assert expected in run("drain")
    assert_consistent(site)


def test_a_review_that_passed_over_a_mode_is_not_shown_as_resolved(tmp_path):
    forger = started(tmp_path)
    rule = FINAL_FILES_RULE | {"enabled": True}
    forger.config["rules"] = [rule]
    forger.start()
    modified = {
        "rule": "final",
        "event": "modified",
        "type": "file",
        "uid": 0,
        "gid": 0,
        "previous_sha256": "ab",
    }
    forger.commit(*error("a.wav", **modified, changed=["content"], mode="0644"))
    forger.commit(*error("b.wav", **modified, changed=["content", "mode"], mode="0666"))
    act = {"count": 2, "accepted_risk": False}
    forger.commit(approval("final") | act | {"detail": "check", "status": "review"})
    forger.commit(approval("final") | act | {"previous_status": "review"})
    assert "Partly tested 1 of 2 Errors tested" in report(tmp_path, "--logs", forger.logs)["findings"]


def upgraded(**changes):
    """The findings of the sample checkpoint, with these stored fields changed in its open one."""
    stored = json.loads(CHECKPOINT.read_text())["state"]
    (finding,) = stored["findings"]["open"].values()
    finding |= changes
    decode_state(stored, 1, state := State())
    return state.findings


def test_a_stored_finding_for_a_test_is_closed_and_its_file_is_outdated():
    findings = upgraded(rule="test-alert", priority="critical", status="draft")
    assert not findings.open
    test = findings.closed[-1]
    assert (test.is_alert_test, test.status, test.priority, test.is_written) == (True, "done", "low", False)


def test_a_stored_finding_with_untested_changes_gets_its_criteria_from_the_ledger():
    (finding,) = upgraded(objection="change", unchecked=1).open.values()
    assert finding.needs_lookup
