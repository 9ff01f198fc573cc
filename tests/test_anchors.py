"""The `[seal] publish` command, and other sources of anchors."""

import shutil

from compsuite.daemon.console import Console
from compsuite.daemon.loop import Daemon
from compsuite.daemon.signals import Signals
from compsuite.verify import verify
from tests.support.waiting import wait_for


def test_a_command_that_is_always_behind_holds_no_scan_and_gets_the_newest_seal(site):
    # Each attempt ends only when the test lets it.
    script = 'cat >> "$0/published"; until rm "$0/go" 2>/dev/null; do sleep 0.01; done'
    site.configure(seal={"publish": ["sh", "-c", script, str(site.outside)]})
    published, go = site.outside / "published", site.outside / "go"
    with Daemon(str(site.config), Console(), Signals(), once=True) as daemon:

        def until(condition):
            wait_for(condition, "the command", lambda: daemon.step(0.01))

        until(published.exists)
        daemon.session.anchors.publish()
        until(lambda: daemon.is_ready)
        daemon.session.anchors.publish()
        newest = daemon.writer.journal.last_seal
        assert daemon.session.is_busy
        go.touch()
        until(lambda: published.read_bytes().count(b"\n") == 2 and not daemon.session.is_busy)
        assert published.read_bytes().endswith(newest)
        go.touch()


def test_a_forwarded_copy_of_the_ledger_is_an_anchor_although_it_has_lost_and_repeated_lines(site):
    site.scan()
    shutil.copytree(site.logs, backup := site.outside / "backup")
    site.write("evidence.sh")
    site.scan()
    lines = [
        line for file in sorted(site.logs.glob("provenance/*")) for line in file.read_bytes().splitlines(True)
    ]
    (copy := site.outside / "forwarded.ndjson").write_bytes(b"".join(lines[:8] + lines[4:10] + lines[14:]))
    assert verify(site.logs, keys=[site.public_key], anchors=[copy]).ok
    assert "rollback" in verify(backup, keys=[site.public_key], anchors=[copy]).diagnosis
