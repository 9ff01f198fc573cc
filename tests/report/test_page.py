"""What the page says of a real daemon's folder."""

import json
import re

from tests.findings.helpers import (
    FINAL_FILES_RULE,
    frozen_on_day,
    list_findings,
    only_finding,
    record_at,
    run,
    run_with_daemon,
)
from tests.report.pages import report


def test_each_error_has_its_outcome_and_who_signed_it_off(site, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "auditor")
    site.configure(rules=[FINAL_FILES_RULE], sinks=[{"name": "pager", "type": "command", "argv": ["cat"]}])
    call, removed = site.write("call.wav"), site.write("removed.sh")
    daemon = site.start()
    removed.unlink()
    daemon.settle()
    run_with_daemon(daemon, "drain")
    resolved = only_finding(status="review")["id"]
    run_with_daemon(daemon, "approve", resolved, "--reason", "it is gone")
    site.write("later.sh")
    call.unlink()
    daemon.settle()
    run_with_daemon(daemon, "reject", only_finding(rule="final")["id"], "--reason", "ask first")
    run_with_daemon(daemon, "approve", only_finding(rule="final")["id"], "--reason", "erased on request")
    window = run_with_daemon(
        daemon, "window", "open", "--paths", "tools/", "--minutes", 5, "--reason", "release"
    )
    site.write("tools/planned.sh")
    daemon.settle()
    run_with_daemon(daemon, "window", "close", window[:8])
    daemon.until(lambda: sum(len(it.get("ids", ())) for it in site.ledger(verb="WRITE")) == 3)
    page, who = report(site.home), site.ledger(detail="approve")[0]["who"]

    assert page["verdict"].startswith("PASS")
    assert json.loads(run("verify", "--json"))["keys"][0] in page["verdict"]
    assert f"Events {len(site.events())} " in page["nav"]
    assert "Errors 3 1 resolved, 1 accepted Not signed off 1 " in page["nav"]
    assert re.search(f"Resolved {resolved}.* off by {who}.*it is gone", page.finding("removed.sh"))
    assert re.search("Accepted risk.*Rejected.*ask first Signed off.*on request", page.finding("call.wav"))
    assert re.search("Open .*Not signed off.*delivered to pager", page.finding("later.sh"))
    id, place = re.search(r"(\S+) · (provenance/\S+)", page.finding("later.sh")).groups()
    assert record_at(site, place)["action_id"] == id == site.events(path=site.root / "later.sh")[0]["id"]
    assert re.search(f"release {window[:8]}, closed by {who} tools/ all rules 2 1$", page["windows"])


def test_a_period_has_its_own_events_and_the_decisions_that_came_later(site):
    site.configure(logs={"compress_after_days": 1})
    for day in (1, 2, 3):
        site.write(f"day{day}.sh")
        site.write("busy.txt", str(day))
        with frozen_on_day(day):
            site.scan()
    with frozen_on_day(4):
        run("approve", only_finding()["id"], "--reason", "all three")
    assert list(site.logs.glob("provenance/*02.ndjson.gz"))

    page = report(site.home, "--since", "2030-01-02", "--until", "2030-01-02")
    assert "Nothing outside the period is vouched for" in page["verdict"]
    assert re.search("1 Error in this period, of 3.*on 2030-01-04 .*all three", page.finding("day2.sh"))
    assert not re.search("day[13]", page["body"])
    assert f"Events {site.root}/busy.txt 2 " in report(site.home)["busiest"]


def test_a_finding_keeps_its_id_when_its_first_day_is_pruned(site):
    site.configure(logs={"keep_days": 1})
    for day in (1, 2, 3):
        site.write(f"day{day}.sh")
        with frozen_on_day(day):
            site.scan()
    page = report(site.home, "--since", "2030-01-01")
    assert "The days up to 2030-01-02 are no longer on record" in page["verdict"]
    assert "No record: these days were pruned" in page["gaps"]
    assert f"{list_findings()[0]['id']} · 1 Error in this period, of 3" in page.finding("day3.sh")
