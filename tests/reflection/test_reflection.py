"""When reflections are written, and what they say."""

import json

from compsuite.reflection.pages import reflection_page
from compsuite.reflection.self_check import SelfCheck
from compsuite.state.codec import decode_state, encode_state
from compsuite.state.state import State
from compsuite.state.tallies import MAX_COUNTED_GROUPS
from tests.support.actors import ALICE, BOB, record_made_by


def reflections(site):
    return site.ledger(verb="REFLECT", detail="reflection")


def last_page(site):
    return (site.logs / reflections(site)[-1]["target"]).read_text()


def test_a_reflection_is_written_every_n_actions(site):
    site.configure(reflection={"every_n_actions": 20, "min_seconds": 0})
    daemon = site.start()
    for number in range(20):
        site.write(f"{number}.txt")
        daemon.settle()
    assert len(reflections(site)) >= 3
    assert all(20 <= record["actions"] < 30 for record in reflections(site))


def test_a_burst_shares_one_reflection_which_a_clean_stop_writes(site):
    site.configure(reflection={"every_n_actions": 2, "min_seconds": 3600})
    site.write("a|b`.sh")
    site.write("c.weird")
    site.scan()
    assert [record["self_check"] for record in reflections(site)] == ["pass"]
    for words in ("| Error | 1 |", "| Warning | 1 |", "Escalations fired: 1", r"a\u007cb\u0060.sh", "PASS"):
        assert words in last_page(site)
    commits = " ".join(record["detail"] for record in site.ledger()).split(" commit")
    assert commits[-4:] == [" reflection self-check reflection", " checkpoint", " stop", ""]


def test_a_reflection_period_continues_across_a_crash(site):
    site.write("a.sh")
    site.start().kill()
    site.scan()
    assert "Escalations fired: 1" in last_page(site)
    assert reflections(site)[-1]["self_check"] == "pass"


def test_a_rule_that_is_new_is_an_anomaly(site):
    site.scan()
    site.write("a.sh")
    site.scan()
    assert "Rule `forbidden-extension` matched 1 here" in last_page(site)


def test_the_self_check_fails_when_a_line_is_taken_from_the_file(site):
    site.write("a.sh")
    daemon = site.start()
    (site.logs / "escalations.log").write_text("")
    daemon.stop()
    assert reflections(site)[-1]["self_check"] == "fail"
    assert "FAIL" in last_page(site)


def test_the_self_check_fails_when_the_gate_does_and_escalates_nothing_itself(site):
    site.write("a.sh")
    daemon = site.start(ready=False)
    writer = daemon.daemon.writer
    writer.recorder.record = lambda record: record["verb"] == "ESCALATE" or writer.journal.add(record)
    daemon.ready().stop()
    assert reflections(site)[-1]["self_check"] == "fail"
    assert len(site.events()) == 1


def rows_under(page, heading):
    section = page.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| ")]


def test_events_are_grouped_by_folder_rule_and_actor(site):
    site.configure(reflection={"min_seconds": 3600})
    for number in range(12):
        site.write(f"calls/{number}.txt")
    daemon = site.start()
    for name, who in (("a.sh", ALICE), ("b.sh", ALICE), ("c.sh", BOB), ("d.txt", BOB)):
        record_made_by(daemon, site.root / "calls" / name, who)
    daemon.kill()
    site.scan()
    page, calls = last_page(site), f"`{site.root}/calls`"
    alice, bob = "alice (as root) with /usr/bin/sed", "bob with /usr/bin/cp"
    rows = rows_under(page, "Events by folder, rule and actor")
    assert rows[:3] == [
        ["Events", "Severity", "Rule", "Folder", "Actor", "First file"],
        ["2", "Error", "forbidden-extension", calls, alice, "`a.sh`"],
        ["1", "Error", "forbidden-extension", calls, bob, "`c.sh`"],
    ]
    assert ["12", "Normal", "", calls] in rows and ["1", "Normal", "", calls, bob] in rows
    assert "Busiest paths" not in page


def test_a_path_is_listed_only_if_it_was_busy_and_empty_sections_are_left_out(site):
    site.configure(reflection={"min_seconds": 3600})
    site.write("quiet.txt")
    daemon = site.start()
    for number in range(3):
        site.write("busy.txt", str(number))
        daemon.settle()
    daemon.stop()
    assert rows_under(last_page(site), "Busiest paths")[1:] == [["3", f"`{site.root}/busy.txt`"]]
    assert rows_under(last_page(site), "Events by folder, rule and actor")[0] == [
        "Events",
        "Severity",
        "Folder",
    ]
    site.scan()
    assert "There were no events." in last_page(site)
    assert [line for line in last_page(site).splitlines() if line.startswith("## ")] == ["## Self-check"]


def test_a_flood_of_folders_is_bounded_and_hides_no_error():
    state, error = State(), {"severity": "Error", "rule": "mine", "event": "created", "path": "/r/x/a.sh"}
    period = state.activity.period
    period.started = "2030-01-01T00:00:00.000000Z"
    period.count(error)
    for batch in range(10):
        normal = error | {"severity": "Normal", "rule": "default"}
        period.count_normal([normal | {"path": f"/r/{batch}/{n}/a"} for n in range(MAX_COUNTED_GROUPS // 2)])
    assert len(period.groups) <= MAX_COUNTED_GROUPS
    decode_state(json.loads(json.dumps(encode_state(state))), 1, restored := State())
    page = reflection_page(restored, SelfCheck(True, 1, {}), period.started).decode()
    assert "| 1 | Error | mine | `/r/x` | `a.sh` |" in page
    assert f"Not in the table: {5 * MAX_COUNTED_GROUPS - 19} events." in page
