"""The notify protocol, on a socket that stands in for systemd's."""

import signal
import sys
import time

from compsuite.daemon.console import Console
from compsuite.daemon.loop import Daemon
from compsuite.daemon.service.notify import Notifier
from compsuite.daemon.signals import Signals
from tests.service.tools import Manager, SmallDisk

AT_EVERY_STEP = 1e-9


def notifying(site, manager, signals=None):
    console = Console()
    console.manager = Notifier(manager.address, AT_EVERY_STEP)
    return Daemon(str(site.config), console, signals or Signals())


def test_a_whole_life_is_told_and_no_child_inherits_the_socket(site, manager):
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


def test_the_first_scan_extends_the_timeout_and_a_reload_does_not_end_it(site, manager):
    site.write("a.txt")
    signals = Signals()
    signals.reload = True
    with notifying(site, manager, signals) as daemon:
        while not daemon.is_ready:
            assert all("EXTEND_TIMEOUT_USEC" in each and "READY" not in each for each in manager.heard())
            daemon.step(0.01)
    assert manager.until("STATUS", "First scan") and len(manager.until("READY")) == 1


def test_each_replayed_commit_extends_the_timeout(site, manager):
    site.scan()
    (site.logs / ".state.json").unlink()
    commits = len(site.ledger(verb="SEAL"))
    with notifying(site, manager):
        told = manager.until("STATUS", "Replaying")
    assert len(told) == commits and all("EXTEND_TIMEOUT_USEC" in each for each in told)


def test_only_a_step_of_the_loop_pings(site, manager):
    with notifying(site, manager) as daemon:
        for steps in range(1, 4):
            daemon.step(0.01)
            assert len([each for each in manager.heard() if "READY" not in each]) == steps


def test_a_full_disk_is_told_and_is_no_reason_for_a_restart(site, manager):
    disk = SmallDisk(site, manager.env())
    disk.fill()
    told = manager.until("STATUS", "Not recording", count=2)
    assert all(each["WATCHDOG"] == "1" and "No space left" in each["STATUS"] for each in told)
    disk.free()
    manager.until("STATUS", "Watching 20 entries")


def test_a_manager_that_is_gone_or_full_holds_nothing_up_and_still_learns_of_readiness(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notifier = Notifier("notify", AT_EVERY_STEP)
    notifier.ready(str)
    with Manager("notify") as manager:
        for _ in range(2000):
            notifier.pulse(lambda: "lost: /a\nMAINPID=1\udcff")
        assert len(manager.until("READY")) == 1
        assert manager.heard()[1] == {"WATCHDOG": "1", "STATUS": r"lost: /a\u000aMAINPID=1\xff"}


def test_the_watchdog_of_another_process_is_left_alone(manager, monkeypatch):
    for name, value in manager.env(WATCHDOG_PID="1").items():
        monkeypatch.setenv(name, value)
    Notifier.from_environment().ready(str)
    assert manager.heard() == [{"READY": "1", "STATUS": ""}]
