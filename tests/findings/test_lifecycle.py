"""A finding's life: how Errors open and join it, how a person closes it, and how its file is kept up to
date."""

import getpass
import os
import shutil

import pytest

from compsuite.errors import CannotWork, UsageError
from compsuite.state import findings as limits
from tests.findings.helpers import (
    assert_consistent,
    file_of,
    front_matters,
    frozen_on_day,
    list_findings,
    only_finding,
    record_at,
    run,
    run_with_daemon,
)


def test_errors_join_one_finding_for_each_rule_and_root(site):
    site.configure(findings={"owner": "night shift"}, rules=[{"name": "outside-root", "owner": "security"}])
    for path in (site.root / "a.sh", site.root / "b.exe", site.other_root / "c.sh", site.root / "d.xyz"):
        path.write_text("x")
    (site.root / "out.txt").symlink_to(site.outside)
    site.scan()
    assert sorted((each["rule"], each["root"], each["count"]) for each in list_findings()) == [
        ("forbidden-extension", str(site.root), 2),
        ("forbidden-extension", str(site.other_root), 1),
        ("outside-root", str(site.root), 1),
    ]
    assert only_finding(rule="outside-root")["owner"] == "security"
    finding = only_finding(count=2)
    about = [finding[key] for key in ("status", "owner", "confidence", "source")]
    assert about == ["ready", "night shift", "observed", "escalation"]
    assert sorted(finding["acceptance"]) == [f'"{site.root}/{name}" is gone' for name in ("a.sh", "b.exe")]
    records = [record_at(site, place) for place in finding["relates_to"]]
    assert sorted((r["verb"], os.path.basename(r["target"])) for r in records) == [
        ("CLASSIFY", "a.sh"),
        ("CLASSIFY", "b.exe"),
    ]
    assert_consistent(site)


def test_a_burst_is_one_small_finding_and_a_few_writes(site):
    daemon = site.start()
    for number in range(2000):
        site.write(f"{number}.sh")
        if number % 100 == 0:
            daemon.step()
    daemon.until(lambda: len(site.escalations()) == 2000)
    daemon.stop()
    finding = only_finding(count=2000)
    assert len(finding["relates_to"]) == limits.MAX_CITATIONS
    assert file_of(site, finding).stat().st_size < 20_000
    records = site.ledger()
    writes = [record for record in records if (record["verb"], record["detail"]) == ("WRITE", "finding")]
    assert len(writes) * 2 < sum(record["detail"] == "escalations" for record in records) or len(writes) <= 3
    assert_consistent(site)


def test_a_finding_without_criteria_is_a_draft_in_the_review_queue(site):
    site.write("a.sh")
    site.scan()
    site.configure(watch={"ignore": ["*.tmp"]})
    site.scan()
    (draft,) = list_findings(command="review-queue")
    assert (draft["rule"], draft["status"], draft["acceptance"]) == ("coverage-reduced", "draft", [])
    run("reject", draft["id"], "--reason", "take it out again")
    assert "no program can test it" in run("drain")
    assert only_finding(id=draft["id"])["status"] == "ready"


def test_a_decision_is_sealed_and_the_next_error_opens_a_new_finding(site):
    site.write("a.sh")
    site.scan()
    first = only_finding()
    assert "accepted risk" in run("approve", file_of(site, first), "--reason", "our own script")
    (act,) = site.ledger(verb="REVIEW")
    assert (act["finding"], act["reason"], act["user"]) == (first["id"], "our own script", getpass.getuser())
    assert (act["previous_status"], act["status"], act["accepted_risk"]) == ("ready", "done", True)
    assert "our own script" in file_of(site, first).read_text()
    site.write("b.sh")
    site.scan()
    assert [(each["status"], each["count"]) for each in list_findings()] == [("ready", 1), ("done", 1)]
    assert_consistent(site)


def test_a_decision_that_makes_no_sense_is_refused_and_not_recorded(site):
    with pytest.raises(CannotWork, match="no ledger"):
        run("findings")
    site.write("a.sh")
    site.write("b.sh")
    site.scan()
    id = only_finding()["id"]
    for arguments, message in [
        (["F-1", "--reason", "x"], "no open finding F-1"),
        ([id, "--reason", " "], "must say why"),
        ([id, "--reason", "x", "--seen", 1], "count of 2, not 1"),
    ]:
        with pytest.raises(UsageError, match=message):
            run("approve", *arguments)
    assert not site.ledger(verb="REVIEW")
    run("approve", id, "--reason", "x", "--seen", 2)
    with pytest.raises(UsageError, match="done already"):
        run("reject", id, "--reason", "x")


def test_with_the_daemon_running_an_error_sends_a_finding_back_from_review(site):
    site.write("a.sh")
    daemon = site.start()
    daemon.until(lambda: front_matters(site))
    (site.root / "a.sh").unlink()
    assert "moved to review" in run_with_daemon(daemon, "drain")
    assert [each["status"] for each in front_matters(site)] == ["review"]
    site.write("b.sh")
    daemon.settle()
    finding = only_finding(status="ready", count=2)
    run_with_daemon(daemon, "approve", finding["id"], "--reason", "fine")
    assert [each["status"] for each in front_matters(site)] == ["done"]
    assert len(site.ledger(verb="RUN", detail="start")) == 1
    assert_consistent(site)


def test_names_and_reasons_cannot_become_markup(site):
    name = os.fsdecode(b'\xed\n+++\nstatus = "done"\x1b[2J<b>![x](y)`|\xe2\x80\xae.sh')
    site.write(name)
    site.scan()
    finding = only_finding()
    run("reject", finding["id"], "--reason", "a\n+++\n# b <script>\x1b[2J")
    text = file_of(site, finding).read_text()
    assert not any(live in text.split("\n+++\n")[0][3:] for live in ("+++", "]("))
    assert not any(live in text + run("drain") + run("findings") for live in ("\x1b", "\u202e"))
    assert "<" not in text and text.count("\n+++\n") == 1
    assert only_finding()["status"] == "ready"
    (site.root / name).unlink()
    run("drain")
    assert only_finding()["status"] == "review"
    assert_consistent(site)


def test_a_crash_before_the_file_is_written_loses_no_finding(site):
    site.write("a.sh")
    daemon = site.start()
    daemon.until(lambda: front_matters(site))
    (site.other_root / "b.sh").write_text("x")
    daemon.until(lambda: len(site.escalations()) == 2)
    daemon.kill()
    assert len(list_findings()) == 2
    site.scan()
    assert len(front_matters(site)) == 2
    assert_consistent(site)


def test_findings_survive_a_prune_and_a_lost_checkpoint(site):
    site.configure(logs={"keep_days": 1})
    with frozen_on_day(1):
        site.write("a.sh")
        (site.other_root / "b.sh").write_text("x")
        site.scan()
        run("approve", only_finding(root=str(site.other_root))["id"], "--reason", "known")
        run("drain", "--pause")
    before = list_findings()
    with frozen_on_day(2):
        site.scan()
        assert not list(site.logs.glob("provenance/provenance-2030-01-01*"))
        (site.logs / ".state.json").unlink()
        assert (
            list_findings()
            == before
            == list_findings("--logs", shutil.copytree(site.logs, site.home / "copy"))
        )
        site.write("c.sh")
        site.scan()
        assert only_finding(status="ready")["count"] == 2
        assert "paused" in run("drain")
    assert_consistent(site)


def test_an_export_shows_the_decision_on_a_finding_opened_before_it(site):
    for day in (1, 2):
        with frozen_on_day(day):
            site.write(f"{day}.sh")
            site.scan()
    with frozen_on_day(2):
        run("approve", only_finding()["id"], "--reason", "known")
        run("export", "--since", "2030-01-02", "--output", site.home / "copy")
    assert [finding["status"] for finding in list_findings("--logs", site.home / "copy")] == ["done"]
    assert "earlier days are not here" in run("findings", "--logs", site.home / "copy")


def test_only_the_latest_closed_findings_stay_in_memory(site, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CLOSED", 2)
    for number in range(3):
        site.write(f"{number}.sh")
        site.scan()
        run("approve", only_finding(status="ready")["id"], "--reason", "known")
    assert (len(list_findings()), len(front_matters(site))) == (2, 3)
    assert "1 earlier findings are done" in run("findings")
    assert_consistent(site)


def test_an_edited_file_is_never_believed_and_its_update_reports_and_keeps_the_edit(site):
    site.write("a.sh")
    site.scan()
    file = file_of(site, only_finding())
    edited = file.read_text().replace('"ready"', '"done"')
    file.write_text(edited)
    assert only_finding()["status"] == "ready"
    site.write("b.sh")
    site.scan()
    site.scan()
    assert [event["path"] for event in site.events(rule="log-altered")] == [str(file)]
    assert [kept.read_text() for kept in site.logs.glob("findings/*.altered-*")] == [edited]
    assert sorted(each["status"] for each in front_matters(site)) == ["draft", "ready"]
    assert_consistent(site)


@pytest.mark.parametrize("suffix", ["", ".staged"])
def test_a_file_that_cannot_be_written_holds_up_no_error(site, suffix):
    site.write("a.sh")
    site.scan()
    obstacle = site.logs / "findings" / f"{only_finding()['id']}.md{suffix}"
    obstacle.unlink(missing_ok=True)
    obstacle.mkdir()
    for name in ("b.sh", "c.sh"):
        site.write(name)
        site.scan()
    assert len(site.escalations()) == only_finding()["count"] == 3
    assert "error" in site.ledger(verb="WRITE", detail="finding")[-1]
    obstacle.rmdir()
    site.scan()
    assert_consistent(site)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_under_sudo_the_person_is_named_and_the_files_stay_the_daemons(site, monkeypatch):
    site.write("a.sh")
    site.scan()
    for path in (site.logs, *site.logs.rglob("*")):
        os.chown(path, 12345, 12345)
    monkeypatch.setenv("SUDO_USER", "alice")
    run("drain")
    run("audit")
    run("approve", only_finding()["id"], "--reason", "known")
    (act,) = site.ledger(detail="approve")
    assert act["user"] == "root" != act["who"]
    assert {path.stat().st_uid for path in site.logs.rglob("*")} == {12345}
