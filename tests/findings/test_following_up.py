"""From an alert to its finding: ids, `show-finding`, and where open findings are counted."""

import shutil

import pytest

from compsuite.control.callers import this_process
from compsuite.errors import UsageError
from compsuite.findings.review import action_record
from compsuite.records.actors import MAX_COUNTED_ACTORS
from compsuite.state.findings import MAX_CRITERIA
from tests.findings.helpers import (
    FINAL_FILES_RULE,
    assert_consistent,
    file_of,
    frozen_on_day,
    list_findings,
    only_finding,
    run,
)
from tests.support.actors import ALICE, BOB, record_made_by
from tests.support.rules import objects


@pytest.fixture
def two(site):
    """The ids of two ready findings."""
    site.write("a.sh")
    site.write("../voice_logs/b.sh")
    site.scan()
    return [only_finding(root=str(root))["id"] for root in site.roots]


def shown(*arguments):
    return objects("show-finding", *arguments)[0]


def test_each_error_has_the_id_of_the_finding_that_it_joins(site):
    site.write("a.sh")
    site.write("b.sh")
    site.write("c.weird")
    with frozen_on_day(1):
        site.scan()
    first = only_finding()["id"]
    with frozen_on_day(2):
        daemon = site.start()
        writer = daemon.daemon.writer
        record_made_by(daemon, site.root / "d.sh", BOB)
        # An approval and the next Error share a commit.
        approval = action_record("approve", writer.state.findings.get(first), this_process(), "done", "fine")
        writer.journal.add(approval | {"accepted_risk": True})
        record_made_by(daemon, site.root / "e.sh", BOB)
        daemon.stop()
        run("test-alert")
    second = only_finding(status="ready")["id"]
    assert [event.get("finding") for event in site.events(severity="Error")] == [*[first] * 3, second, None]
    assert not any("finding" in event for event in site.events(severity="Warning"))
    assert f"finding={second}" in run("log", "--path", "e.sh")
    assert_consistent(site)


def test_several_findings_are_decided_by_the_starts_of_their_ids(site, two):
    assert run("reject", *two, "--reason", "not yet").count("rejected by") == 2
    printed = run("approve", two[0][:-2].lower(), two[1][-8:-1], two[1], "--reason", "ours")
    assert [line.split()[0] for line in printed.splitlines()] == two
    assert [record["finding"] for record in site.ledger(detail="approve")] == two
    assert_consistent(site)


def test_one_bad_id_keeps_all_from_being_decided(site, two):
    for more, message in (
        (["F-"], "start of 2 ids"),
        ([""], "no open finding"),
        (["F-1999"], "no open finding F-1999"),
        ([two[1], "--seen", 1], "give one id"),
    ):
        with pytest.raises(UsageError, match=message):
            run("approve", two[0], *more, "--reason", "x")
    assert site.ledger(detail="approve") == []
    run("approve", two[0], "--reason", "x")
    with pytest.raises(UsageError, match="done already"):
        run("approve", two[1], two[0], "--reason", "x")
    assert len(site.ledger(detail="approve")) == 1


def test_show_finding_says_all_that_is_still_wrong_and_writes_nothing(site):
    site.configure(rules=[FINAL_FILES_RULE])
    edited, gone, opened, back = (site.write(f"{name}.wav") for name in "abcd")
    opened.chmod(0o640)
    site.scan()
    edited.write_text("edited")
    gone.unlink(), back.unlink()
    opened.chmod(0o666)
    site.scan()
    site.write(back.name)
    id = only_finding()["id"]
    run("reject", id, "--reason", "ask \x1b[2J first")
    ledger = site.ledger()
    text = run("show-finding", id[:-3])
    assert sorted(problem.partition("; ")[0] for problem in shown(id)["still_wrong"]) == [
        f'"{edited}" has other content than before',
        f'"{gone}" is missing',
        f'"{opened}" has the mode 0666',
    ]
    for words in ("4 Errors:", "mode changed from 0640 to 0666", "change it to 0640", r"ask \u001b[2J first"):
        assert words in text
    assert site.ledger() == ledger
    shutil.copytree(site.logs, copy := site.outside / "copy")
    assert shown(id, "--logs", copy)["still_wrong"] is None
    assert "not checked" in run("show-finding", id, "--logs", copy)
    assert shown(id, "--logs", site.logs)["still_wrong_count"] == 3


def test_show_finding_says_how_to_get_the_old_bytes_only_if_they_are_kept(site):
    site.configure(rules=[FINAL_FILES_RULE], content={"paths": ["outputs/**"]})
    files = site.write("a.wav"), site.write("../voice_logs/b.wav", "not kept")
    site.scan()
    for file in files:
        file.write_text("edited")
    site.scan()
    texts = [run("show-finding", only_finding(root=str(root))["id"]) for root in site.roots]
    assert ["`compsuite show PATH --at TIME`" in text for text in texts] == [True, False]


def test_show_finding_counts_what_it_cannot_list(site):
    files = [site.write(f"{number}.sh") for number in range(MAX_CRITERIA + 10)]
    site.scan()
    files[0].unlink()
    text = run("show-finding", "F")
    assert "... and 9 more\n" in text
    suggested = text.partition("... and 40 more; `compsuite ")[2].partition("`")[0]
    assert len(run(*suggested.split()).splitlines()) == len(files)


def test_actors_are_in_the_finding_and_in_the_report(site):
    daemon = site.start()
    record_made_by(daemon, site.root / "a.sh", ALICE, ALICE | {"pid": 3})
    record_made_by(daemon, site.root / "b.sh", ALICE, BOB)
    for number in range(MAX_COUNTED_ACTORS):
        record_made_by(daemon, site.root / "c.sh", BOB | {"exe": f"/tmp/<b>[x](y)|\x1b{number}"})
    daemon.stop()
    alice, finding = "alice (as root) with /usr/bin/sed", only_finding()
    assert [finding["actors"][name] for name in (alice, "bob with /usr/bin/cp", "others")] == [2, 1, 2]
    assert f'"short-lived file created by {alice}; extension' in site.escalations()[0]
    assert f"{alice}: 2 Errors" in (text := run("show-finding", finding["id"]))
    assert f"| {alice} | 2 |" in (page := file_of(site, finding).read_text())
    run("report", "--output", report := site.outside / "report.html")
    assert f"Made by <bdi>{alice}</bdi> (2 Errors)" in (html := report.read_text())
    assert not any(live in page for live in ("<", "](")) and "<b>[x]" not in html
    assert "\x1b" not in text + page + html
    assert_consistent(site)


def test_a_title_is_plain_text(site, two):
    page = file_of(site, {"id": two[1]}).read_text()
    assert f"\n# {two[1]}: forbidden-extension in {site.other_root}\n" in page


def test_the_review_queue_and_the_daily_summary_tell_of_findings_that_wait(site):
    site.write("a.sh")
    site.write("../voice_logs/b.sh")
    with frozen_on_day(1):
        site.scan()
        assert "2 findings still wait to be put right" in run("review-queue")
        (site.root / "a.sh").unlink()
        run("drain")
        assert "1 finding still waits to be put right" in run("review-queue")
        assert len(objects("review-queue")) == 1
    for day in (2, 3):
        with frozen_on_day(day):
            site.scan()
    summary = (site.logs / "reflections/daily-2030-01-02.md").read_text()
    for finding in list_findings():
        assert f"| {finding['id']} | {finding['status']} | 2030-01-01 | 1 | operator |" in summary


def test_status_counts_findings_that_no_checkpoint_holds_yet(site, two):
    daemon = site.start()
    daemon.idle()
    site.write("setuid.txt").chmod(0o4644)
    daemon.settle()
    (status,) = objects("status")
    assert (status["open_findings"], status["findings"]) == (3, {"ready": 3, "review": 0, "draft": 0})
    assert status["healthy"] and status["today"]["Error"] == 3
    assert "Findings     3 open: 3 waiting to be put right" in run("status")
