"""What must hold after any history, however it was interrupted."""

import os

from compsuite.verify import verify

SOAK = bool(os.environ.get("COMPSUITE_SOAK"))
"""`make soak` sets it: every fault point, and long runs."""

_ALARMS = {"log-altered", "ledger-damaged", "checkpoint-damaged", "checkpoint-missing", "classifier-failed"}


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
