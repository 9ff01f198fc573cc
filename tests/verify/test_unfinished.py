"""What a writer leaves in the middle of its work is no damage, unless it had stopped cleanly."""

import os

import pytest

from compsuite.verify import render_report, run
from tests.verify.checks import append, check, failed, files, lines_of, replace
from tests.verify.forger import DAYS, Forger, classify, error, ledger_of, record

LEDGER, AUDIT = ledger_of(DAYS[0]), f"audit-{DAYS[0]}.log"


def test_a_last_commit_cut_anywhere_is_unfinished_and_no_evidence(forger):
    ledger = forger.logs / LEDGER
    sealed = ledger.stat().st_size
    forger.commit(classify(), finish=False)
    for size in range(ledger.stat().st_size - 1, sealed, -13):
        os.truncate(ledger, size)
        report = check(forger)
        assert (report.failures, report.commits, report.events) == ([], 1, 0), size
        assert report.unfinished.startswith(f"{LEDGER}:5:")


def test_lines_that_only_an_unfinished_commit_tells_of_fail(forger):
    forger.commit(classify())
    os.truncate(forger.logs / LEDGER, (forger.logs / LEDGER).stat().st_size - 10)
    assert files(check(forger)) == {AUDIT}


def test_zeros_at_the_ledgers_end_are_unfinished(forger):
    append(forger.logs / LEDGER, b'{"pre' + bytes(5000))
    report = check(forger)
    assert report.ok
    assert render_report(report).endswith("PASS, up to the last finished commit")


def test_each_step_after_the_newest_commit_is_pending(forger):
    forger.whole(".state.json", "checkpoint", b"old")
    forger.now = forger.now.replace(day=2)
    staged = {".state.json": ("checkpoint", b"new"), "findings/F-1.md": ("finding", b"text")}
    forger.commit(*error(), files=staged, finish=False)
    for left in (4, 3, 2, 1):
        report = check(forger)
        assert (report.failures, len(report.pending)) == ([], left)
        forger.steps.pop(0)()
    assert check(forger).pending == []


def test_half_an_append_is_pending_unless_it_is_wrong(forger):
    forger.commit(classify("a.txt"), classify("b.txt"))
    os.truncate(forger.logs / AUDIT, (forger.logs / AUDIT).stat().st_size - 20)
    report = check(forger)
    assert (report.ok, len(report.pending)) == (True, 1)
    replace(forger.logs / AUDIT, b"a.txt", b"c.txt")
    assert failed(check(forger)) == {"bytes", "audit"}


def test_an_earlier_commits_lines_are_never_pending(forger):
    forger.commit(classify())
    forger.commit(record("SCAN", None, "heartbeat"))
    os.truncate(forger.logs / AUDIT, 0)
    report = check(forger)
    assert files(report) == {AUDIT}
    assert "lost power" in report.notes[-1]


def test_a_pending_rename_does_not_excuse_a_changed_file(forger):
    forger.whole(".state.json", "checkpoint", b"old")
    forger.whole(".state.json", "checkpoint", b"new", finish=False)
    (forger.logs / ".state.json").write_bytes(b"odd")
    assert files(check(forger)) == {".state.json"}


def test_a_staged_file_is_pending_only_until_a_clean_stop(forger, monkeypatch):
    monkeypatch.setattr(run, "WRITER_START_SECONDS", 0)
    (forger.logs / f"{AUDIT}.gz.staged").write_bytes(b"half")
    report = check(forger)
    assert (report.ok, len(report.pending)) == (True, 1)
    forger.stop()
    assert files(check(forger)) == {f"{AUDIT}.gz.staged"}


def test_after_a_clean_stop_only_a_new_run_can_be_unfinished(forger):
    forger.stop()
    ledger = forger.logs / LEDGER
    clean = ledger.read_bytes()
    forger.start()
    os.truncate(ledger, ledger.stat().st_size - 10)
    report = check(forger)
    assert (report.ok, report.stopped, bool(report.unfinished)) == (True, False, True)
    ledger.write_bytes(clean + lines_of(ledger)[-1].replace(b"RUN", b"READ"))
    assert failed(check(forger)) == {"signatures"}


@pytest.mark.parametrize("work", ["commit", "midnight", "compress", "prune", "restart"])
def test_a_writer_may_act_at_any_point_of_the_reading(tmp_path, work):
    def act(forger):
        if work == "midnight":
            forger.now = forger.now.replace(day=5)
        elif work == "restart":
            forger.stop()
            forger.start()
        elif work != "commit":
            getattr(forger, work)(DAYS[1])
        forger.commit(*error())
        forger.reflect()
        forger.whole(".state.json", "checkpoint", b"newer")

    for point in (1, 4, 5, 12, 13):
        forger = Forger(tmp_path / str(point))
        forger.live_through(DAYS[:3])
        forger.whole(".state.json", "checkpoint", b"older")
        calls = []

        def progress(*_, forger=forger, calls=calls, point=point):
            calls.append(None)
            if len(calls) == point:
                act(forger)

        report = check(forger, progress=progress)
        assert (report.failures, report.last_commit) == ([], len(forger.seals)), point
        assert len(calls) > point
