"""Damage outside a period leaves its verdict alone; damage inside it does not."""

from datetime import datetime

import pytest

from compsuite.verify import CannotCheck, render_report
from tests.verify.checks import append, check, contents, lines_of, places, replace, whole_days
from tests.verify.forger import DAYS, Forger, classify, error, ledger_of, record

MIDDLE = whole_days(DAYS[1], DAYS[2])


def damages(file):
    """Applies each in turn, and restores the file."""
    lines = lines_of(file)
    for at, line in enumerate(lines):
        for name, new in (("dropped", b""), ("changed", line[:-4] + b"#" + line[-3:])):
            file.write_bytes(b"".join([*lines[:at], new, *lines[at + 1 :]]))
            yield f"{file.name}:{at + 1} {name}"
    file.unlink()
    yield f"{file.name} removed"
    file.write_bytes(b"".join(lines))


def files_of(forger, day):
    dates = (day, day.replace("-", ""))
    return [forger.logs / name for name in contents(forger.logs) if any(date in name for date in dates)]


def test_the_report_says_that_it_covers_a_period(stopped):
    report = check(stopped, **MIDDLE)
    assert (report.ok, report.events) == (True, 6)
    assert report.as_data()["period"] == MIDDLE | {"export": False}
    assert render_report(report).splitlines()[-1].startswith("PASS, for this period only: 2026-03-02")


def test_damage_to_an_earlier_day_is_set_aside(stopped):
    for file in files_of(stopped, DAYS[0]):
        # A day's summary is written on the next day, and so belongs to both.
        for damage in damages(file) if "daily" not in file.name else ():
            assert check(stopped, **MIDDLE).failures == [], damage


def test_damage_to_a_later_day_is_set_aside_but_for_its_first_link(stopped):
    for file in files_of(stopped, DAYS[3]):
        for damage in damages(file):
            if not damage.startswith((f"{file.stem}.ndjson:1 ", f"{file.stem}.ndjson removed")):
                assert check(stopped, **MIDDLE).failures == [], damage


@pytest.mark.parametrize("day", DAYS[1:3])
def test_damage_inside_the_period_fails(stopped, day):
    for file in files_of(stopped, day):
        for damage in damages(file):
            assert not check(stopped, **MIDDLE).ok, damage


@pytest.mark.parametrize("day", DAYS[1:3])
def test_a_day_removed_at_either_end_of_the_period_fails(stopped, day):
    for file in files_of(stopped, day):
        file.unlink()
    assert not check(stopped, **MIDDLE, ledger_only=True).ok


@pytest.mark.parametrize("day", DAYS)
def test_an_escalation_line_counts_in_its_own_period(stopped, day):
    replace(stopped.logs / "escalations.log", f"{day}.sh".encode(), f"{day}.SH".encode())
    report = check(stopped, **MIDDLE)
    assert report.ok is (day not in DAYS[1:3])
    assert bool(report.outside) is report.ok


@pytest.mark.parametrize("new", [b"", b"planted\n" * 40], ids=len)
def test_an_old_line_of_another_length_does_not_fail_those_that_it_moved(stopped, new):
    log = stopped.logs / "escalations.log"
    replace(log, lines_of(log)[0], new)
    assert places(check(stopped)) == {("escalations.log", 1)}
    assert check(stopped, since=MIDDLE["since"]).failures == []
    replace(log, f"{DAYS[2]}.sh".encode(), f"{DAYS[2]}.SH".encode())
    assert places(check(stopped, **MIDDLE)) == {("escalations.log", new.count(b"\n") + 2)}


def test_old_damage_does_not_excuse_a_planted_escalation(stopped):
    replace(stopped.logs / f"audit-{DAYS[0]}.log", b".txt", b".TXT")
    stopped.start()
    append(stopped.logs / "escalations.log", b"planted\n")
    assert places(check(stopped, since=f"{DAYS[3]}T10:00:07.500000Z")) == {("escalations.log", 5)}


def test_a_period_can_start_within_a_day(forger):
    forger.commit(classify("old.txt"))
    forger.commit(classify("between.txt"))
    forger.commit(classify("new.txt"))
    forger.stop()
    since = f"{DAYS[0]}T10:00:03.500000Z"
    replace(forger.logs / ledger_of(DAYS[0]), b"old.txt", b"odd.txt")
    assert check(forger, since=since).failures == []
    replace(forger.logs / f"audit-{DAYS[0]}.log", b"new.txt", b"now.txt")
    assert not check(forger, since=since).ok


def test_a_cut_line_before_the_period_does_not_excuse_its_first_day(stopped):
    ledger = stopped.logs / ledger_of(DAYS[0])
    ledger.write_bytes(ledger.read_bytes()[:-1])
    (stopped.logs / ledger_of(DAYS[1])).unlink()
    assert (ledger_of(DAYS[2]), 1) in places(check(stopped, **MIDDLE, ledger_only=True))


@pytest.mark.parametrize("lost", DAYS[:2])
def test_a_lost_day_before_the_period_is_counted_and_explains_its_files(tmp_path, lost):
    forger = Forger(tmp_path)
    for day in DAYS[:3]:
        forger.now = datetime.fromisoformat(f"{day}T10:00")
        forger.start()
        forger.whole(f"findings/{day}.md", "finding", b"text")
    (forger.logs / ledger_of(lost)).unlink()
    report = check(forger, since=f"{DAYS[2]}T00:00:00.000000Z")
    assert (report.failures, bool(report.outside)) == ([], True)


def test_commits_cut_off_a_period_that_follows_a_pause_are_not_passed_over(forger):
    forger.now = datetime.fromisoformat(f"{DAYS[2]}T10:00")
    forger.commit(record("REVIEW", None, "pause"))
    forger.commit(classify())
    period, ledger = whole_days(DAYS[2], DAYS[2]), forger.logs / ledger_of(DAYS[2])

    def outside_and_unproven():
        report = check(forger, **period)
        return report.outside, sum("period's start" in text for text in report.unproven)

    assert outside_and_unproven() == (0, 0)
    ledger.write_bytes(b"".join(lines_of(ledger)[3:]))
    assert outside_and_unproven() == (1, 1)


def test_a_changed_time_cannot_move_damage_out_of_the_period(stopped):
    ledger = stopped.logs / ledger_of(DAYS[1])
    original = ledger.read_bytes()
    for other in (DAYS[0], DAYS[3]):
        ledger.write_bytes(original.replace(f'"ts":"{DAYS[1]}'.encode(), f'"ts":"{other}'.encode()))
        assert not check(stopped, **MIDDLE).ok


def test_the_days_after_a_recorded_alteration_pass(running):
    append(running.logs / "escalations.log", b"planted\n")
    state = {"log": "escalations.log", "length": (running.logs / "escalations.log").stat().st_size}
    running.commit(*error("", rule="log-altered", event="system", state=state))
    running.live_through(["2026-03-05"])
    assert not check(running).ok
    assert check(running, **whole_days("2026-03-05", "2026-03-05")).failures == []


def test_a_period_without_a_commit_has_no_verdict(stopped):
    for day in ("2025-01-01", "2027-01-01"):
        with pytest.raises(CannotCheck, match="in that period"):
            check(stopped, **whole_days(day, day))
