"""Midnight, the heartbeat, gaps, and a clock that steps."""

import json
import sys
import time

from freezegun import freeze_time

from compsuite.journal import time_events
from tests.support.faults import FaultInjector


def days(site):
    return sorted(path.name[6:16] for path in site.logs.glob("audit-*"))


def test_an_idle_daemon_rolls_its_files_at_midnight_and_sums_up_the_day(site):
    with freeze_time("2030-01-01 23:59:00", tick=True) as clock:
        daemon = site.start()
        site.write("a.sh")
        site.write("b.weird")
        daemon.settle()
        clock.move_to("2030-01-01 23:59:59.5")
        daemon.until(lambda: days(site) == ["2030-01-01", "2030-01-02"])
        assert (site.logs / "audit-2030-01-02.log").read_bytes() == b""
        site.write("c.txt")
        daemon.settle()
    assert json.loads((site.logs / "audit-2030-01-02.log").read_text())["path"] == str(site.root / "c.txt")
    assert (site.logs / "provenance/provenance-2030-01-02.ndjson").exists()
    summary = (site.logs / "reflections/daily-2030-01-01.md").read_text()
    assert "| Error | forbidden-extension | 1 |" in summary
    assert "| Warning | unexpected-extension | 1 |" in summary


def test_a_day_that_ended_while_stopped_is_summed_up_at_the_next_start_with_its_gap(site):
    with freeze_time("2030-01-01 22:00", tick=True):
        site.start().stop()
    with freeze_time("2030-01-03 01:00", tick=True):
        site.start().stop()
        site.start().stop()
    assert site.news() == ["coverage-gap"]
    assert site.events()[0]["gap_start"].startswith("2030-01-01T22:00")
    assert "27.0 hours" in (site.logs / "reflections/daily-2030-01-01.md").read_text()


def test_the_gap_of_a_lost_root_ends_when_it_leaves_the_config(site):
    with freeze_time("2030-01-01 12:00", tick=True):
        site.scan()
        site.other_root.rmdir()
        site.scan()
        site.configure(watch={"roots": [str(site.root)]})
        site.scan()
    for day in ("2030-01-02", "2030-01-03"):
        with freeze_time(day, tick=True):
            site.scan()
    summaries = sorted(site.logs.glob("reflections/daily-*"))
    assert ["voice_logs was lost" in page.read_text() for page in summaries] == [True, False]


def suspend(monkeypatch, seconds):
    """Make the system's steady clock jump ahead, as it does when the machine sleeps."""
    read = time.clock_gettime
    monkeypatch.setattr(time, "clock_gettime", lambda clock: read(clock) + seconds)


def test_a_daemon_that_stood_still_reports_the_gap(site, monkeypatch):
    daemon = site.start()
    suspend(monkeypatch, 2 * time_events.GAP_SECONDS)
    daemon.step()
    assert "coverage-gap" in site.news()


def test_a_long_wait_for_room_is_not_taken_for_standing_still(site, monkeypatch):
    monkeypatch.setattr(time_events, "STEP_SECONDS", float("inf"))
    daemon = site.start()
    daemon.idle()
    with FaultInjector("ENOSPC", at=1, length=10**6):
        site.write("a.txt")
        daemon.until(lambda: daemon.console.alerts)
        for _ in range(4):
            suspend(monkeypatch, time_events.GAP_SECONDS / 2)
            daemon.step()
    daemon.settle()
    daemon.idle()
    assert site.news() == ["log-unwritable", "created a.txt"]
    assert site.events()[0]["gap_seconds"] > time_events.GAP_SECONDS


def test_the_heartbeat_is_published_and_is_no_action(site):
    copy = "import sys; open('anchors', 'a').write(sys.stdin.read())"
    site.configure(seal={"heartbeat_seconds": 0.1, "publish": [sys.executable, "-c", copy]})
    daemon = site.start()
    daemon.idle()
    actions = daemon.daemon.writer.state.activity.period.actions
    daemon.until(lambda: sum(record["passes"] >= 0 for record in site.ledger(detail="heartbeat")) >= 6)
    assert daemon.daemon.writer.state.activity.period.actions == actions
    daemon.until(lambda: not daemon.daemon.session.anchors.is_busy)
    daemon.stop()
    assert len(daemon.console.anchors) >= 5
    assert json.loads(daemon.console.anchors[-1]) == site.ledger()[-1]
    published = (site.home / "anchors").read_bytes().splitlines(keepends=True)
    assert published[0] == daemon.console.anchors[0]
    assert set(published) <= set(daemon.console.anchors)
    assert site.escalations() == []


def test_a_failing_publish_command_is_one_warning(site):
    site.configure(seal={"heartbeat_seconds": 0.05, "publish": ["false", "secret-token"]})
    daemon = site.start()
    daemon.until(lambda: len(daemon.console.anchors) > 4 and site.events())
    assert site.news() == ["sink-failing"]
    assert "secret-token" not in json.dumps(site.ledger())


def test_steps_of_the_clock_keep_the_chain_and_the_timers(site):
    with freeze_time("2030-01-02 00:30", tick=True) as clock:
        daemon = site.start()
        for number, moment in enumerate(["2030-01-01 23:30", "2030-01-02 06:00"]):
            clock.move_to(moment)
            site.write(f"{number}.txt")
            daemon.settle()
        daemon.stop()
        site.scan()
    assert site.news() == ["clock-stepped", "created 0.txt", "clock-stepped", "created 1.txt"]
    assert days(site) == ["2030-01-02"]
    assert site.escalations() == []


def test_a_ledger_dated_far_ahead_is_one_error_that_says_what_to_do(site):
    with freeze_time("2040-01-01", tick=True):
        site.scan()
    site.scan()
    site.scan()
    assert site.news() == ["clock-stepped"]
    assert "archive the log folder" in site.escalations()[0]
    assert days(site) == ["2040-01-01"]
