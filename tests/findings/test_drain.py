"""`compsuite drain`: checking the acceptance criteria of findings, and handing findings to a worker."""

import hashlib
import json
import os
import subprocess

import pytest

from compsuite.errors import UsageError
from compsuite.state.findings import MAX_CRITERIA
from tests.findings.helpers import (
    FINAL_FILES_RULE,
    assert_consistent,
    frozen_on_day,
    list_findings,
    only_finding,
    run,
)
from tests.support.daemons import COMMAND
from tests.support.waiting import wait_for


def status_after_drain(*options):
    run("drain", *options)
    return only_finding()["status"]


def test_a_finding_moves_to_review_once_its_file_is_gone(site):
    script = site.write("a.sh")
    site.scan()
    assert 'a.sh" is still there; remove it' in run("drain")
    script.unlink()
    assert run("drain").endswith("compsuite review-queue\n")
    (finding,) = list_findings(command="review-queue")
    assert finding["status"] == status_after_drain() == "review"
    run("reject", finding["id"], "--reason", "look again")
    assert only_finding()["status"] == "ready"
    assert_consistent(site)


def test_the_hash_that_must_come_back_is_the_one_before_the_first_error(site):
    site.configure(rules=[FINAL_FILES_RULE])
    for content in ("original", "second", "third"):
        site.write("call.wav", content)
        site.scan()
    site.write("call.wav", "second")
    assert status_after_drain() == "ready"
    site.write("call.wav", "original")
    site.scan()
    assert status_after_drain() == "review"
    hashes = [hashlib.sha256(content).hexdigest() for content in (b"second", b"original")]
    assert [read["sha256"] for read in site.ledger(verb="READ", detail="criteria")] == hashes


@pytest.mark.parametrize("place", ["outside", "root"])
def test_a_file_that_was_taken_away_must_be_put_back(site, place):
    site.configure(rules=[FINAL_FILES_RULE])
    call, elsewhere = site.write("call.wav"), getattr(site, place) / "other.wav"
    site.scan()
    call.rename(elsewhere)
    site.scan()
    assert status_after_drain() == "ready"
    elsewhere.rename(call)
    site.scan()
    assert status_after_drain() == "review"


def test_a_file_that_an_edit_made_unwanted_may_get_its_hash_back(site):
    present = {"name": "large", "severity": "Error", "events": ["baseline", "modified"], "min_size": 5}
    site.configure(rules=[present])
    for content in ("tiny", "too large"):
        site.write("a.txt", content)
        site.scan()
    assert status_after_drain() == "ready"
    site.write("a.txt", "tiny")
    assert status_after_drain() == "review"


@pytest.mark.parametrize("mode", [0o4644, 0o666], ids=oct)
def test_clearing_the_mode_bit_is_enough_whatever_the_rule_is_called(site, mode):
    site.configure(rules=[{"name": "open-to-all", "severity": "Error", "when": ["world-writable"]}])
    (file := site.write("a.txt")).chmod(mode)
    site.scan()
    assert f"has the mode {mode:04o}" in run("drain")
    file.chmod(0o644)
    assert status_after_drain() == "review"


def test_an_empty_folder_in_a_roots_place_proves_nothing(site):
    site.write("a.sh")
    site.scan()
    site.root.rename(site.outside / "away")
    site.root.mkdir()
    site.scan()
    run("drain")
    assert [(each["rule"], each["status"]) for each in list_findings()] == [
        ("root-lost", "ready"),
        ("forbidden-extension", "ready"),
    ]
    (site.outside / "away").rename(site.root)
    run("drain")
    assert [each["status"] for each in list_findings()] == ["review", "ready"]


@pytest.mark.parametrize(("keep_days", "status"), [(0, "review"), (1, "ready")])
def test_errors_beyond_the_listed_criteria_are_tested_from_the_ledger(site, keep_days, status):
    site.configure(logs={"keep_days": keep_days, "compress_after_days": 1})
    scripts = [site.write(f"{number}.sh") for number in range(MAX_CRITERIA + 10)]
    for day in (1, 2):
        with frozen_on_day(day):
            site.scan()
    acceptance = "".join(only_finding()["acceptance"])
    last = next(script for script in scripts if str(script) not in acceptance)
    for script in set(scripts) - {last}:
        script.unlink()
    with frozen_on_day(2):
        assert status_after_drain() == "ready"
        last.unlink()
        assert status_after_drain() == status


def test_budgets_and_the_pause_leave_the_rest_alone_and_starve_nothing(site):
    site.write("a.sh")
    site.scan()
    (site.other_root / "b.sh").write_text("x")
    site.scan()
    (site.other_root / "b.sh").unlink()
    run("drain", "--pause")
    before = site.ledger()
    assert "paused" in run("drain")
    assert site.ledger() == before
    run("drain", "--resume")
    before = site.ledger()
    for option in ("--max-findings", "--max-seconds"):
        assert "Tested 0 of 2" in run("drain", option, 0)
    assert site.ledger() == before
    assert "stays ready" in run("drain", "--max-findings", 1)
    assert "moved to review" in run("drain", "--max-findings", 1)


def test_only_the_criteria_decide_and_not_the_workers_exit_code(site):
    script, seen = site.write("a.sh"), site.outside / "seen"
    site.scan()
    with pytest.raises(UsageError, match=r"worker = .* under \[drain\]"):
        run("drain", "--worker")
    site.configure(drain={"worker": ["sh", "-c", f"cat >{seen}; echo fixed", "secret-token"]})
    assert status_after_drain() == "ready" and not seen.exists()
    assert status_after_drain("--worker") == "ready"
    handed = json.loads(seen.read_text())
    assert handed["id"] == only_finding()["id"] and os.path.exists(handed["file"])
    site.configure(drain={"worker": ["sh", "-c", f"rm {script}; exit 7"]})
    assert "moved to review: the worker failed (exit code 7)" in run("drain", "--worker")
    assert "secret-token" not in str(site.ledger())
    assert_consistent(site)


@pytest.mark.parametrize("end", ["pause", "signal", "time"])
def test_a_running_drain_locks_out_another_and_its_worker_ends_with_it(site, end):
    site.write("a.sh")
    site.scan()
    pid = site.outside / "pid"
    site.configure(drain={"worker": ["sh", "-c", f"echo $$ >{pid}.new; mv {pid}.new {pid}; exec sleep 100"]})
    if end == "time":
        assert "killed after" in run("drain", "--worker", "--max-seconds", 1.5)
    else:
        with subprocess.Popen([*COMMAND, "drain", "--worker"], stdout=subprocess.DEVNULL) as first:
            wait_for(pid.exists)
            assert "Another drain is running" in run("drain")
            run("drain", "--pause") if end == "pause" else first.terminate()
            assert (first.wait(30) == 0) == (end == "pause")
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid.read_text()), 0)
    assert only_finding()["status"] == "ready"
