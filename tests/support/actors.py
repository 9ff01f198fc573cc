"""Events with actors, for the tests of what shows them. No audit log is involved."""

from compsuite.records.events import transient_event

_PROCESS = {"pid": 2, "ppid": 1, "audit_id": "1798279426.520:48"}
ALICE = _PROCESS | {"uid": 0, "user": "root", "login_uid": 1000, "login": "alice", "exe": "/usr/bin/sed"}
BOB = _PROCESS | {"uid": 1001, "user": "bob", "login_uid": None, "login": None, "exe": "/usr/bin/cp"}


def record_made_by(daemon, path, *actors):
    """Have a `SteppedDaemon` record that these actors made a file, and that it was gone again at once."""
    recorder, path = daemon.daemon.writer.recorder, str(path)
    recorder.file_event(transient_event("created", path, "event", False) | {"actors": [*actors]}, path, (), 0)
    recorder.file_event(transient_event("deleted", path, "event", False), path, (), 0)
    daemon.idle()
