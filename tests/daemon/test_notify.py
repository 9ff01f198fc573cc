"""The notify protocol, on a socket that stands in for systemd's."""

import signal
import subprocess
import sys
import time

import pytest

from compsuite.daemon.console import Console
from compsuite.daemon.loop import Daemon
from compsuite.daemon.notify import Notifier
from compsuite.daemon.signals import Signals
from compsuite.errors import CannotWork, UsageError
from tests.support.mounts import DaemonOnSmallDisk, ScratchMounts
from tests.support.systemd import NotifySocket

AT_EVERY_STEP = 1e-9
START_WAIT = "compsuite.daemon.notify.START_WAIT_SECONDS"


@pytest.fixture
def no_start_wait(monkeypatch):
    """Make every replay and first scan count as a long one."""
    monkeypatch.setattr(START_WAIT, 0)


def daemon_for(site, manager, signals=None):
    """Make a daemon that sends its notifications to this stand-in for systemd."""
    console = Console()
    console.notifier = Notifier(manager.address, AT_EVERY_STEP)
    return Daemon(str(site.config), console, signals or Signals())


def test_each_stage_of_a_run_is_notified_and_no_child_inherits_the_socket(site, manager):
    site.write("a.txt")
    dump = "import os, sys; open(sys.argv[1], 'w').write(repr(os.environ) + '.')"
    site.configure(seal={"publish": [sys.executable, "-c", dump, str(seen := site.outside / "env")]})
    daemon = site.spawn(ready=False, env=manager.env())
    assert manager.until("READY")[0]["STATUS"].startswith("Watching 1 entries")
    assert site.ledger(verb="RUN", detail="ready") and site.events(event="baseline")

    manager.forget()
    assert not any("EXTEND_TIMEOUT_USEC" in ping for ping in manager.until("WATCHDOG", "1", count=2))

    for text in (site.config.read_text(), "not TOML"):
        manager.forget()
        site.config.write_text(text)
        before = time.monotonic_ns() // 1000
        daemon.send(signal.SIGHUP)
        manager.until("READY")
        [notice] = manager.until("RELOADING")
        assert before <= int(notice["MONOTONIC_USEC"]) <= time.monotonic_ns() // 1000
        assert len(site.ledger(verb="RUN", detail="reload")) == 1
    assert site.events(rule="config-invalid")

    daemon.stop()
    assert manager.heard()[-1]["STOPPING"] == "1"
    assert "PATH" in seen.read_text() and "NOTIFY_SOCKET" not in seen.read_text()


def test_the_start_waits_for_a_short_first_scan_and_a_reload_does_not_end_it(site, manager, monkeypatch):
    monkeypatch.setattr(START_WAIT, 3600)
    site.write("a.txt")
    signals = Signals()
    signals.reload = True
    with daemon_for(site, manager, signals) as daemon:
        while not daemon.is_ready:
            assert all("EXTEND_TIMEOUT_USEC" in each and "READY" not in each for each in manager.heard())
            daemon.step(0.01)
    assert manager.until("STATUS", "First scan") and len(manager.until("READY")) == 1


def test_a_long_first_scan_goes_on_after_the_start_has_ended(site, manager, no_start_wait):
    site.write("a.txt")
    signals = Signals()
    with daemon_for(site, manager, signals) as daemon:
        daemon.step(0)
        [notice] = manager.until("READY")
        assert notice["STATUS"].startswith("First scan") and not site.ledger(verb="RUN", detail="ready")

        manager.forget()
        signals.reload = True
        while not daemon.is_ready:
            daemon.step(0.01)
            manager.heard()
    notices = [key for each in manager.heard() for key in each if key in ("RELOADING", "READY")]
    assert notices[:2] == ["RELOADING", "READY"]
    assert manager.heard()[-1]["STATUS"].startswith("Watching 1 entries")
    assert site.ledger(verb="RUN", detail="ready")


def test_a_long_replay_goes_on_after_the_start_has_ended_and_pings(site, manager, no_start_wait):
    site.scan()
    (site.logs / ".state.json").unlink()
    with daemon_for(site, manager):
        assert manager.until("READY")[0]["STATUS"].startswith("Replaying")
    assert all(each["WATCHDOG"] == "1" for each in manager.heard())


def test_a_bad_config_or_a_second_daemon_fails_the_start(site, manager, no_start_wait):
    site.start()
    with pytest.raises(CannotWork), daemon_for(site, manager):
        pass
    site.config.write_text("not TOML")
    with pytest.raises(UsageError), daemon_for(site, manager):
        pass
    assert manager.heard() == []


def test_a_start_on_a_full_disk_ends_and_the_first_scan_waits_for_room(site, manager):
    site.write("a.txt")
    disk = DaemonOnSmallDisk(site, manager.env(), full=True)
    assert manager.until("READY")[0]["STATUS"].startswith("Not recording")
    assert not any(note["event"] == "ready" for note in disk.daemon.notes())
    disk.free()
    manager.until("STATUS", "Watching 1 entries")


def test_each_replayed_commit_extends_the_timeout(site, manager):
    site.scan()
    (site.logs / ".state.json").unlink()
    commits = len(site.ledger(verb="SEAL"))
    with daemon_for(site, manager):
        notices = manager.until("STATUS", "Replaying")
    assert len(notices) == commits and all("EXTEND_TIMEOUT_USEC" in each for each in notices)


def test_only_a_step_of_the_loop_pings(site, manager):
    with daemon_for(site, manager) as daemon:
        for steps in range(1, 4):
            daemon.step(0.01)
            assert len([each for each in manager.heard() if "READY" not in each]) == steps


def test_a_full_disk_shows_in_the_status_and_is_no_reason_for_a_restart(site, manager):
    disk = DaemonOnSmallDisk(site, manager.env())
    disk.fill()
    notices = manager.until("STATUS", "Not recording", count=2)
    assert all(each["WATCHDOG"] == "1" and "No space left" in each["STATUS"] for each in notices)
    disk.free()
    manager.until("STATUS", "Watching 20 entries")


def test_a_manager_that_is_gone_or_full_holds_nothing_up_and_still_learns_of_readiness(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notifier = Notifier("notify", AT_EVERY_STEP)
    notifier.ready(str)
    with NotifySocket("notify") as manager:
        for _ in range(2000):
            notifier.pulse(lambda: "lost: /a\nMAINPID=1\udcff")
        assert len(manager.until("READY")) == 1
        assert manager.heard()[1] == {"WATCHDOG": "1", "STATUS": r"lost: /a\u000aMAINPID=1\xff"}


def test_the_watchdog_of_another_process_is_left_alone(manager, monkeypatch):
    for name, value in manager.env(WATCHDOG_PID="1").items():
        monkeypatch.setenv(name, value)
    Notifier.from_environment().ready(str)
    assert manager.heard() == [{"READY": "1", "STATUS": ""}]


def test_a_start_with_no_free_inodes_waits_for_room(site):
    with ScratchMounts(site.home) as mounts:
        disk = mounts.disk("logs")
        subprocess.run(["mount", "-o", "remount,nr_inodes=1", disk], check=True)
        daemon = site.spawn(ready=False)
        daemon.until(lambda: "Make room" in daemon.stderr)
        subprocess.run(["mount", "-o", "remount,nr_inodes=1000", disk], check=True)
        daemon.ready().stop()
        site.cli("verify")


def test_status_says_that_a_daemon_waits_for_room_to_record_its_start(site):
    with ScratchMounts(site.home) as mounts:
        disk = mounts.disk("logs")
        subprocess.run(["mount", "-o", "remount,size=1m", disk], check=True)
        site.scan()
        subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler"], capture_output=True)
        daemon = site.spawn(ready=False)
        daemon.until(lambda: "log-unwritable" in daemon.stderr or "nothing is recorded" in daemon.stderr)
        shown = site.cli("status", code=1).stdout
        assert "disk is full" in shown and "not running" not in shown
