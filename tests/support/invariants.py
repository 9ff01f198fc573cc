"""What must hold after any history, however it was interrupted."""

import json
import os

from compsuite.provenance.folder import LogFolder
from compsuite.provenance.reader import read_commits
from compsuite.state.snapshot import snapshot_lines
from compsuite.state.state import State
from compsuite.verify import verify

SOAK = bool(os.environ.get("COMPSUITE_SOAK"))
"""`make soak` sets it: every fault point, and long runs."""

_ALARMS = {"log-altered", "ledger-damaged", "checkpoint-damaged", "checkpoint-missing", "classifier-failed"}


def check_replay(site, live):
    """The state of a daemon with nothing left to commit is the one that its whole ledger gives."""
    replayed = State()
    for commit in read_commits(LogFolder(str(site.logs))):
        replayed.replay(commit)
    assert json.loads(b"".join(snapshot_lines(live))) == json.loads(b"".join(snapshot_lines(replayed)))


def check_invariants(site, tree=True):
    events = site.events()
    if tree:
        assert site.replayed() == site.on_disk()
    assert len({event["id"] for event in events}) == len(events)
    errors = [event["id"] for event in events if event["severity"] == "Error"]
    assert [line.rpartition("id=")[2] for line in site.escalations()][-len(errors) or None :] == errors
    assert [event for event in events if event["rule"] in _ALARMS] == []
    report = verify(site.logs, keys=[site.public_key])
    assert report.ok, report.failures
