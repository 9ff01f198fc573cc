import json
import os
import pty
import signal
import subprocess

import pytest

from tests.support.daemons import COMMAND
from tests.support.waiting import wait_for


def test_scan_exits_1_when_the_threshold_is_met(site):
    site.write("a.weird")
    assert "1 Warning" in site.cli("scan", "--fail-on", "error").stdout
    site.write("b.weird")
    site.cli("scan", "--fail-on", "Warning", code=1)


def test_scan_full_reads_every_file_again(site):
    file = site.write("a.txt")
    site.scan()
    site.cli("scan", "--full")
    assert site.ledger(verb="READ", target=file)[-1]["detail"] in ("rehash", "content")
    assert site.ledger(verb="READ", target=file)[-1]["parent_run_id"] == site.ledger()[-1]["parent_run_id"]
    assert len(site.events()) == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_under_a_service_manager_the_output_is_structured(site, number):
    daemon = site.spawn()
    site.write("odd.weird")
    site.write("run.sh")
    daemon.settle()
    if number == signal.SIGTERM:
        assert "holds the lock" in site.cli("scan", code=3).stderr
    daemon.send(number)
    assert daemon.popen.wait(30) == 0
    assert [note["event"] for note in daemon.notes()] == ["started", "ready", "created", "stopped"]
    assert [line for line in daemon.stderr.splitlines() if line[0] != "{"] == [f"!!! {site.escalations()[0]}"]
    seals = site.ledger(verb="SEAL")
    assert [json.loads(line) for line in daemon.stdout.splitlines()] == [seals[0], seals[-1]]


def test_a_terminal_shows_a_progress_bar_and_then_each_warning_and_error(site):
    with site.write("long.wav").open("wb") as long:
        long.truncate(50 << 30)
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    process = subprocess.Popen([*COMMAND, "run"], stdout=theirs, stderr=theirs, env=env)
    screen = bytearray()

    def shows(text):
        try:
            screen.extend(os.read(ours, 1 << 16))
        except BlockingIOError:
            return text in screen

    try:
        wait_for(lambda: shows(b"Scanning"))
        (site.root / "long.wav").unlink()
        wait_for(lambda: shows(b"Ready"))
        site.write("odd\x1b[2J.weird")
        site.write("run.sh")
        wait_for(
            lambda: shows(b"WARNING unexpected-extension created") and shows(b"ERROR forbidden-extension")
        )
        assert b"\x1b[2J" not in screen
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


def test_a_reader_that_stops_reading_does_not_stop_the_daemon(site):
    for number in range(1000):
        site.write(f"{number}.sh")
    with subprocess.Popen([*COMMAND, "run"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            wait_for(lambda: site.ledger(detail="ready"))
            site.write("last.sh")
            wait_for(lambda: len(site.escalations()) == 1001)
            process.terminate()
            assert process.wait(30) == 0
        finally:
            process.kill()
