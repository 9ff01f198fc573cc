"""Ledgers with a sound chain, which break another rule."""

import json
from datetime import timedelta

import pytest

from tests.verify.checks import check, failed, places
from tests.verify.forger import DAYS, ROOT, Key, classify, error, escalate, ledger_of, rechain, record, write

LEDGER = ledger_of(DAYS[0])


def test_an_honest_forgery_passes(stopped):
    report = check(stopped)
    assert report.failures == []
    assert (report.commits, report.events, report.stopped) == (len(stopped.seals), 12, True)
    assert (report.unfinished, report.pending) == (None, [])


def test_an_error_that_was_not_escalated(forger):
    forger.commit(classify("run.sh", "Error"))
    report = check(forger)
    assert (failed(report), places(report)) == ({"escalations"}, {(LEDGER, 5)})


def test_a_warning_that_was_escalated(forger):
    warning = classify("odd.xyz", "Warning")
    forger.commit(warning, escalate(warning))
    report = check(forger)
    assert (failed(report), places(report)) == ({"escalations"}, {(LEDGER, 6), ("escalations.log", 1)})


def test_an_error_passed_off_as_normal_on_its_record(forger):
    forger.commit(classify("run.sh", "Error") | {"severity": "Normal"})
    assert failed(check(forger)) == {"escalations"}


@pytest.mark.parametrize("field", ["cause", "target", "severity", "detail"])
def test_an_escalate_record_about_something_else(forger, field):
    cause, gate = error()
    forger.commit(cause, gate | {field: "other"})
    assert failed(check(forger, ledger_only=True)) == {"escalations"}


@pytest.mark.parametrize("log", ["audit", "escalations"])
@pytest.mark.parametrize("lines", [None, b"{}\n", b"\n\n"])
def test_signed_lines_that_do_not_tell_the_event(forger, log, lines):
    forger.commit(*error(), lines={log: lines})
    assert failed(check(forger)) == {log}


@pytest.mark.parametrize("log", ["audit", "escalations"])
def test_a_signed_line_without_an_event(forger, log):
    forger.commit(lines={log: b"{}\n"})
    assert failed(check(forger)) == {log}


def test_a_write_under_a_root(forger):
    forger.commit(write(f"{ROOT}/planted", "report", b"x"))
    assert "roots" in failed(check(forger))


def test_a_log_folder_under_a_root(forger):
    forger.config["logs"]["dir"] = f"{ROOT}/logs"
    forger.stop()
    forger.start()
    forger.commit(classify())
    assert failed(check(forger)) == {"roots"}


def test_a_reflection_that_is_late(forger):
    forger.commit(*(classify(f"{number}.txt") for number in range(50)))
    assert check(forger).ok
    forger.commit(classify())
    assert failed(check(forger)) == {"cadence"}


def test_a_reflection_may_wait_for_min_seconds(forger):
    forger.config["reflection"] = {"every_n_actions": 1, "min_seconds": 60}
    forger.commit(record("RUN", None, "reload", config=forger.config))
    forger.commit(classify())
    forger.now += timedelta(seconds=60)
    forger.commit(classify())
    assert check(forger).ok
    forger.commit(classify())
    assert failed(check(forger)) == {"cadence"}


@pytest.mark.parametrize("lie", [{"number": 2}, {"actions": 1}, {"through": 2}])
def test_a_reflection_that_lies(forger, lie):
    forger.reflect(**lie)
    assert failed(check(forger)) == {"cadence"}


def test_a_stop_without_a_reflection(forger):
    forger.commit(record("RUN", None, "stop"))
    assert failed(check(forger)) == {"cadence"}


@pytest.mark.parametrize("step", [-1, 1])
def test_a_repeated_or_skipped_seq(forger, step):
    forger.seq += step
    forger.commit(classify())
    report = check(forger)
    assert (failed(report), places(report)) == ({"sequence"}, {(LEDGER, 5)})


def test_a_skipped_commit_number(forger):
    forger.seals.append(b"")
    forger.commit(classify())
    assert failed(check(forger)) == {"sequence"}


def test_a_run_that_goes_on_after_its_stop(stopped):
    stopped.commit(classify())
    assert failed(check(stopped)) == {"sequence"}


def test_a_commit_in_the_file_of_an_earlier_day(stopped):
    def postpone(fields):
        fields["ts"] = fields["ts"].replace(DAYS[1], DAYS[2])

    rechain(stopped.logs, postpone, stopped.key)
    assert failed(check(stopped, ledger_only=True)) == {"days"}


def test_a_history_rewritten_without_the_key(stopped):
    rechain(stopped.logs, lambda fields: fields.update(host="other") if fields["seq"] == 1 else None)
    assert failed(check(stopped)) == failed(check(stopped, keys=[])) == {"signatures"}


def test_a_history_rewritten_under_another_key(stopped, tmp_path):
    rechain(stopped.logs, lambda _: None, Key(tmp_path / "other.pub"))
    assert failed(check(stopped)) == {"signatures"}
    unkeyed = check(stopped, keys=[])
    assert unkeyed.ok
    assert "No key was given" in unkeyed.unproven[0]


def test_keys_sign_in_the_order_given(forger, tmp_path):
    old, new = forger.key, Key(tmp_path / "new.pub")
    both = [old.public_file, new.public_file]
    assert failed(check(forger, keys=both)) == {"signatures"}
    forger.key = new
    forger.commit(classify())
    assert check(forger, keys=both).ok
    for keys in (both[:1], both[1:], both[::-1]):
        assert failed(check(forger, keys=keys)) == {"signatures"}
    forger.key = old
    forger.commit(classify())
    assert failed(check(forger, keys=both)) == failed(check(forger, keys=[])) == {"signatures"}


def test_records_of_other_features_are_checked_generically(forger):
    forger.commit(
        write("sink:pager", "delivery", b"message", ids=["x"]),
        record("WRITE", "sink:pager", "delivery", error="refused"),
        record("WRITE", "findings/lost.md", "finding", error="No space left on device"),
        record("FUTURE", "anything", "new", field=[1]),
    )
    forger.whole("findings/F-1.md", "finding", b"draft", record("REVIEW", "findings/F-1.md", "open"))
    forger.whole("findings/F-1.md", "finding", b"done", record("REVIEW", "findings/F-1.md", "approve"))
    forger.stop()
    assert check(forger).failures == []
    (forger.logs / "findings/F-1.md").write_bytes(b"draft")
    assert places(check(forger)) == {("findings/F-1.md", 1)}


def test_oddities_are_notes_and_leave_the_verdict(forger):
    forger.commit(*(record("READ", f"{ROOT}/{number}", "content", error="denied") for number in range(10)))
    forger.now -= timedelta(days=1)
    forger.stop()
    forger.now += timedelta(days=3)
    forger.start()
    report = check(forger)
    assert report.ok
    for words in ("clock stepped back", "long gap", "10 reads failed"):
        assert any(words in note for note in report.notes)


def test_the_times_in_which_nothing_was_watching(forger):
    forger.start()
    forger.commit(*error("", rule="root-lost", event="system"))
    forger.commit(classify("", rule="root-restored", event="system"))
    forger.now += timedelta(hours=1)
    forger.stop()
    gaps = [(gap.start[11:19], gap.end and gap.end[11:19], gap.reason) for gap in check(forger).gaps]
    assert [gap[:2] for gap in gaps] == [
        ("10:00:01", "10:00:02"),
        ("10:00:03", "10:00:04"),
        ("10:00:04", "11:00:05"),
        ("11:00:07", None),
    ]
    for gap, words in zip(gaps, ["without a clean stop", "was lost", "no heartbeat", "stopped"], strict=True):
        assert words in gap[2]


def test_a_run_that_watches_nothing_does_not_end_a_gap(forger):
    forger.start("approve")
    forger.stop()
    assert [gap[1:] for gap in check(forger).gaps] == [(None, "down without a clean stop")]
    forger.start()
    assert [(gap.start[11:19], gap.end[11:19]) for gap in check(forger).gaps] == [("10:00:01", "10:00:06")]


@pytest.mark.parametrize("lie", [{}, {"commit": 99}, {"commit": "1"}, {"ts": "2026-01-01T00:00:00.000000Z"}])
def test_an_upload_of_a_commit_that_the_ledger_does_not_have(forger, lie):
    seal = json.loads(forger.seals[-1])
    forger.commit(
        record("REPLICATE", "key", "object", shipped={"commit": seal["commit"], "ts": seal["ts"]} | lie)
    )
    assert failed(check(forger)) == ({"sequence"} if lie else set())
