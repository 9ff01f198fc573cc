"""Ledgers that are partial, damaged or huge."""

import re
from datetime import timedelta

import pytest

from compsuite.report import errors, tallies
from tests.report.pages import approval, invoke, report, started
from tests.verify.forger import DAYS, ROOT, Key, classify, error, ledger_of, rechain, record


@pytest.fixture
def forger(tmp_path):
    return started(tmp_path)


def page_of(forger, *arguments, code=0, logs=None):
    keys = ("--key", forger.key.public_file)
    return report(forger.logs.parent, "--logs", logs or forger.logs, *keys, *arguments, code=code)


def wait(forger, minutes):
    forger.now += timedelta(minutes=minutes, seconds=-1)


def system(rule, **more):
    return classify("", "Warning", rule=rule, event="system", path=ROOT, **more)


def test_gaps_that_overlap_count_once_and_unrecorded_time_is_not_watched(forger):
    wait(forger, 10)
    forger.commit(system("root-lost"))
    wait(forger, 10)
    forger.commit(classify())
    wait(forger, 10)
    forger.start()
    wait(forger, 10)
    forger.commit(system("root-restored"))
    page = page_of(forger)
    assert "25.0% 2 gaps in 40.0 minutes" in page["nav"]
    assert re.search(f"30.0 minutes {ROOT} was lost .* 10.0 minutes down without", page["gaps"])
    page = page_of(forger, "--since", f"{DAYS[0]}T09:30", "--until", f"{DAYS[0]}T10:50")
    assert "12.5% 4 gaps" in page["nav"]
    assert re.search("before the first record.*after the last record", page["gaps"])


def test_an_export_that_begins_in_the_middle_of_a_run(forger, tmp_path):
    forger.commit(*error("before.sh"), system("root-lost"))
    wait(forger, 24 * 60)
    forger.commit(system("root-restored"), *error("inside.sh"), *error(rule="other"))
    forger.commit(record("SCAN", ROOT, "heartbeat"), approval(), classify("planned.sh", window="abc"))
    wait(forger, 60)
    forger.commit(system("coverage-gap", gap_start=f"{DAYS[1]}T10:00:03.000000Z", reason="stood still"))
    invoke("export", "--logs", forger.logs, "--since", DAYS[1], "--output", tmp_path / "copy")
    page = page_of(forger, logs=tmp_path / "copy")
    assert re.search("Accepted risk F-20260301-0a0a0a0a.*auditor", page.finding("inside.sh"))
    assert "id is not among the records" in page.finding("other")
    assert "before.sh" not in page["body"]
    assert re.search(f"{ROOT} was lost.* 60.0 minutes stood still", page["gaps"])
    assert "Its opening is not among the records" in page["windows"]


def test_an_edited_decision_signs_nothing_off(forger):
    forger.commit(*error())
    forger.commit(approval())
    forger.commit(classify())
    ledger = forger.logs / ledger_of(DAYS[0])
    ledger.write_bytes(ledger.read_bytes().replace(b"auditor", b"nobody!"))
    page = page_of(forger, code=1)
    assert re.match("FAIL .*Parts of the ledger are not authentic", page["verdict"])
    assert re.search(rf"Failures .* chain {ledger_of(DAYS[0])}:\d", page["verification"])
    assert "Not signed off" in page.finding("run.sh")
    assert "commits are missing or not authentic" in page["gaps"]


def test_under_another_key_nothing_is_taken_as_fact(forger, tmp_path):
    forger.commit(*error(), approval())
    rechain(forger.logs, lambda fields: None, Key(tmp_path / "other.pub"))
    page = page_of(forger, code=1)
    assert "watched 0.0%" in page["nav"]
    assert "auditor" not in page["body"]


@pytest.mark.parametrize("content", [None, b"", b"\0\xff junk\n[]\n"])
def test_a_ledger_that_is_gone_or_junk_still_gives_a_page(forger, content):
    ledger = forger.logs / ledger_of(DAYS[0])
    forger.stop()
    ledger.unlink() if content is None else ledger.write_bytes(content)
    assert page_of(forger, code=1)["verdict"].startswith("FAIL")


def test_a_commit_that_is_still_being_written_is_no_damage(forger):
    with (forger.logs / ledger_of(DAYS[0])).open("ab") as ledger:
        ledger.write(b'{"prev":"')
    page = page_of(forger)
    assert "Damage" not in page["verdict"]
    assert "Unfinished" in page["verification"]


def test_a_flood_hides_no_other_error_and_what_is_left_out_is_said(forger, monkeypatch):
    monkeypatch.setattr(errors, "MAX_ERRORS", 20)
    monkeypatch.setattr(errors, "MAX_SIGNED_OFF", 2)
    monkeypatch.setattr(tallies, "MAX_PATH_COUNT_BYTES", 5000)
    for _ in range(3):
        forger.commit(*error(rule="old"), approval("old"))
    for number in range(20):
        flood = (each for other in range(5) for each in error(f"{number}-{other}.sh"))
        forger.commit(*flood, classify("busy.txt"))
    forger.commit(*error("rare.exe", rule="rare"))
    page = page_of(forger)
    assert "Errors 104 0 resolved, 3 accepted Not signed off 101" in page["nav"]
    assert page.finding("rare.exe")
    assert "Not listed: 1 more finding." in page["findings"]
    flood = page.finding("0-0.sh")
    left_out, command = re.search(r"Not listed: (\d+) more Errors.* compsuite (log .*)", flood).groups()
    assert int(left_out) + flood.count("provenance/") == 100 > int(left_out) >= 80
    assert invoke(*command.split(), "--logs", forger.logs).output.count("\n") == 100
    assert re.search(rf"up to \d+ more events than shown.* Events {ROOT}/busy.txt 20 ", page["busiest"])


def test_names_that_grow_when_escaped_cannot_swell_the_page(forger):
    name = '"' * 4000
    forger.commit(*(each for number in range(150) for each in error(f"{number}{name}", reason=name * 2)))
    page = page_of(forger)
    assert 1_000_000 < len(page.html.encode()) < 5_000_000
    assert f"{ROOT}/0{name}" in page["errors"]
    assert "4,000 characters left out" in page["errors"]
    assert "more Errors" in page["errors"]
