"""The criteria for mode and owner, and how much of a finding is said to be tested."""

import os

import pytest

from tests.findings.helpers import FINAL_FILES_RULE, assert_consistent, file_of, only_finding, run
from tests.report.pages import report

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@pytest.fixture
def call(site):
    """A recorded file of mode 0640, every change of which is an Error."""
    site.configure(rules=[FINAL_FILES_RULE])
    (file := site.write("call.wav", "original")).chmod(0o640)
    site.scan()
    return file


def drain_after_scan(site):
    site.scan()
    return run("drain")


@pytest.mark.parametrize("steps", [["edit", "chmod"], ["chmod", "edit"], ["edit chmod"], ["chmod", "delete"]])
def test_both_the_hash_and_the_mode_must_come_back(site, call, steps):
    acts = {
        "edit": lambda: call.write_text("edited"),
        "chmod": lambda: call.chmod(0o666),
        "delete": call.unlink,
    }
    for step in steps:
        for act in step.split():
            acts[act]()
        site.scan()
    call.write_text("original")
    for wrong in (0o666, 0o600):
        call.chmod(wrong)
        assert f"has the mode {wrong:04o}" in drain_after_scan(site)
    call.chmod(0o640)
    call.write_text("edited again")
    assert "has other content than before" in drain_after_scan(site)
    call.write_text("original")
    assert "moved to review" in drain_after_scan(site)
    assert only_finding()["tested"] == only_finding()["count"]
    assert_consistent(site)


def test_a_restored_file_may_be_stricter_than_it_was_but_not_more_open(site, call):
    call.unlink()
    site.scan()
    site.write("call.wav", "original").chmod(0o644)
    assert "has the mode 0644; change it to 0640" in run("drain")
    call.chmod(0o440)
    assert "moved to review" in run("drain")


def test_a_file_that_was_opened_to_all_before_its_error_must_be_closed_too(site, call):
    site.configure(
        rules=[FINAL_FILES_RULE | {"name": "edits", "events": ["modified"], "changed": ["content"]}]
    )
    call.chmod(0o666)
    site.scan()
    call.write_text("edited")
    site.scan()
    call.write_text("original")
    assert "has the mode 0666" in run("drain")
    call.chmod(0o644)
    assert "moved to review" in run("drain")


@needs_root
@pytest.mark.parametrize("owner", [(1234, -1), (-1, 1234)])
def test_the_owner_must_come_back(site, call, owner):
    before = call.stat()
    os.chown(call, *owner)
    assert "stays ready" in drain_after_scan(site)
    os.chown(call, before.st_uid, before.st_gid)
    assert "2 of 2 Errors tested" in drain_after_scan(site)


@needs_root
def test_a_rule_on_owners_is_met_by_giving_the_file_back(site):
    rule = {"name": "foreign", "severity": "Error", "events": ["baseline", "modified"], "except_owners": [0]}
    site.configure(rules=[rule])
    file = site.write("a.txt")
    site.scan()
    os.chown(file, 1234, -1)
    assert "has the owner 1234:" in drain_after_scan(site)
    os.chown(file, 0, -1)
    assert "moved to review" in drain_after_scan(site)


@pytest.mark.parametrize("facts", [["setuid"], ["setuid", "world-writable"]])
def test_a_new_setuid_file_is_not_put_right_while_anyone_may_write_to_it(site, facts):
    site.configure(rules=[{"name": "setuid", "when": facts}])
    site.scan()
    (file := site.write("a.txt")).chmod(0o4666)
    site.scan()
    file.chmod(0o666)
    assert "has the mode 0666" in drain_after_scan(site)
    file.chmod(0o644)
    assert "moved to review" in drain_after_scan(site)


def test_a_file_that_a_rename_replaced_must_be_back_with_its_own_mode(site, call):
    site.configure(watch={"roots": [str(site.root), str(site.other_root), str(site.outside)]})
    (other := site.outside / "old.txt").write_text("other")
    site.scan()
    other.rename(call)
    site.scan()
    assert site.events(event="moved")[0]["replaced_sha256"]
    call.write_text("original")
    call.chmod(0o644)
    assert "has the mode 0644" in run("drain")
    call.chmod(0o640)
    assert "2 of 2 Errors tested" in run("drain")


def test_how_much_was_tested_is_said_wherever_the_status_is(site, call):
    touched = site.write("touched.wav")
    site.scan()
    os.utime(touched, (0, 0))
    call.chmod(0o666)
    site.scan()
    assert only_finding()["tested"] == 0
    call.chmod(0o640)
    assert "2 of 3 Errors tested; a person must judge the other 1" in drain_after_scan(site)
    finding = only_finding(status="review", count=3, tested=2, unchecked=1)
    for command in ("findings", "review-queue"):
        heading, row = (line.split() for line in run(command).splitlines())
        assert (row[heading.index("COUNT")], row[heading.index("TESTED")]) == ("3", "2")
    assert "In review 2 of 3 Errors tested" in report(site.home)["findings"]
    assert "2 of 3 tested" in run("approve", finding["id"], "--reason", "only touched")
    assert "Errors: 3. Tested and found put right: 2." in file_of(site, finding).read_text()
    page = report(site.home)
    assert "Partly tested 2 of 3 Errors tested" in page["findings"]
    assert "0 resolved, 3 partly tested, 0 accepted" in page["nav"]
    assert_consistent(site)


def test_a_rejected_finding_counts_as_untested(site, call):
    call.chmod(0o600)
    site.scan()
    call.chmod(0o640)
    run("drain")
    run("reject", only_finding(tested=1)["id"], "--reason", "look again")
    assert "0 of 1 tested" in run("approve", only_finding(tested=0)["id"], "--reason", "never mind")
