"""The `[seal] publish` command."""

from compsuite.daemon.console import Console
from compsuite.daemon.loop import Daemon
from compsuite.daemon.signals import Signals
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
