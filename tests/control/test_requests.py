"""How the control socket handles requests and connections that none of our commands would make."""

import contextlib
import errno
import json
import os
import select
import socket
import stat

import pytest

from compsuite.control import callers
from compsuite.control.address import address
from compsuite.daemon.short_run import request
from compsuite.errors import CannotWork, UsageError
from compsuite.records.record import read_record
from tests.findings.helpers import assert_consistent, file_of, only_finding, run, run_with_daemon
from tests.report.pages import report

READ = read_record("/etc/compsuite/compsuite.toml", "config", bytes(32), 5, None)
CHECK = {"ids": [], "seconds": 1, "remark": "", "reads": []}
WINDOW = {"paths": ["a"], "rules": [], "minutes": 1, "reason": "why"}
PAUSE = {"name": "drain switch", "arguments": {"act": "pause"}, "sudo_user": None}


def connect(site):
    connection = socket.socket(socket.AF_UNIX)
    with address(str(site.logs)) as name:
        connection.connect(name)
    return connection


def is_answered(connection):
    return select.select([connection], [], [], 0)[0]


def send(site, daemon, message):
    """Send a message over the socket, step the daemon until it answers, and return the answer."""
    with connect(site) as connection:
        connection.sendall(message if isinstance(message, bytes) else json.dumps(message).encode() + b"\n")
        daemon.until(lambda: is_answered(connection), "the answer")
        return json.loads(connection.recv(1 << 16))


def message_for(name, arguments):
    return {"name": name, "arguments": arguments, "sudo_user": None}


def test_a_bad_request_is_refused_and_seals_nothing(site):
    site.write("a.sh")
    site.scan()
    id, daemon = only_finding()["id"], site.start()
    daemon.idle()
    decision = {"ids": [id], "reason": "why", "seen": None}
    forged = [{"state": {}}, {"verb": "RUN"}, {"detail": "content"}, {"sha256": "x"}, {"bytes": -1}]
    forged += [{"severity": "Error"}, {"claimed_by": {}}, {"target": "/" + "\x7f" * 200_000}]
    messages = [
        *(message_for("drain switch", {"act": act}) for act in ("file", "audit", "approve", None, [], 1)),
        *(
            message_for("approve", decision | bad)
            for bad in ({"reason": []}, {"seen": True}, {"status": "x"}, {"ids": []})
        ),
        *(message_for("drain check", CHECK | bad) for bad in ({"seconds": "1"}, {"seconds": -1}, {"ids": 1})),
        *(message_for("drain check", CHECK | {"seconds": n}) for n in (float("nan"), 1e300, None)),
        *(message_for("drain check", CHECK | {"reads": [READ | bad]}) for bad in forged),
        message_for("drain check", CHECK | {"ids": [id], "remark": 1}),
        message_for("drain hand", {"id": id, "program": [], "reads": []}),
        *(message_for("audit", bad) for bad in ({"max_groups": "1"}, {"max_queries": -1}, {"other": 1})),
        *(
            message_for("window open", WINDOW | bad)
            for bad in ({"reason": 1}, {"paths": "a"}, {"minutes": True})
        ),
        *(message_for("window open", WINDOW | bad) for bad in ({"paths": [""]}, {"paths": []}, {"who": "x"})),
        message_for("window close", {"id": 1}),
        message_for("test-alert", {"sink": 1}),
        message_for("test-alert", []),
        message_for("other", {}),
        PAUSE | {"sudo_user": ["alice"]},
        PAUSE | {"uid": 0},
        [],
        b"\xff\n",
        b"[" * 5000 + b"\n",
    ]
    for message in messages:
        data = message if isinstance(message, bytes) else json.dumps(message, ensure_ascii=False).encode()
        answer = send(site, daemon, data.replace(b"\\u007f", b"\x7f").rstrip(b"\n") + b"\n")
        assert answer.get("exit_code") == 2, (f"{message!s:.200}", answer)
    assert site.ledger(verb="REVIEW") == site.ledger(target=READ["target"]) == []
    assert send(site, daemon, PAUSE) == {"reply": {}}
    daemon.stop()
    assert_consistent(site)


def test_with_no_daemon_a_bad_request_starts_no_run(site):
    site.scan()
    before = site.ledger()
    with pytest.raises(UsageError, match="act"):
        request(str(site.config), "drain switch", {"act": "file"})
    assert site.ledger() == before


def test_a_callers_reads_are_sealed_as_its_claims(site):
    site.write("a.sh")
    daemon = site.start()
    assert "reply" in send(site, daemon, message_for("drain check", CHECK | {"reads": [READ]}))
    (sealed,) = site.ledger(target=READ["target"])
    assert (sealed["claimed_by"]["uid"], sealed["sha256"]) == (os.geteuid(), READ["sha256"])
    assert sealed["action_id"] != READ["action_id"]
    daemon.until(lambda: site.ledger(verb="WRITE", detail="checkpoint"))
    run_with_daemon(daemon, "drain")
    assert "claimed_by" in site.ledger(verb="READ", detail="checkpoint")[-1]
    assert ["claimed_by" in read for read in site.ledger(verb="READ", target=site.config)] == [False, True]
    assert_consistent(site)


def test_a_sync_that_fails_during_a_request_still_ends_the_run(site, monkeypatch):
    def fail_once(fd):
        monkeypatch.setattr(os, "fsync", real)
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    daemon, real = site.start(), os.fsync
    daemon.idle()
    monkeypatch.setattr(os, "fsync", fail_once)
    with pytest.raises(CannotWork, match="sync failed"):
        send(site, daemon, message_for("drain check", CHECK | {"reads": [READ]}))


@pytest.mark.parametrize("manner", ["hang up", "stay silent", "stop halfway"])
def test_idle_connections_delay_neither_the_next_command_nor_the_end_of_a_run(site, manner):
    daemon = site.start()
    with contextlib.ExitStack() as stack:
        for _ in range(64):
            idle = stack.enter_context(connect(site))
            if manner == "hang up":
                idle.close()
            elif manner == "stop halfway":
                idle.sendall(b'{"name":')
        connection = stack.enter_context(connect(site))
        connection.sendall(json.dumps(PAUSE).encode() + b"\n")
        daemon.step()
        assert is_answered(connection)
        assert json.loads(connection.recv(100)) == {"reply": {}}
        assert not daemon.daemon.session.control.is_busy


def test_no_umask_lets_the_readers_connect(site):
    umask = os.umask(0o002)
    try:
        site.start()
    finally:
        os.umask(umask)
    assert stat.S_IMODE((site.logs / ".control").stat().st_mode) == 0o600


def test_a_long_path_to_the_socket_works_without_proc(site, monkeypatch):
    def without_proc(real):
        def call(*arguments, **options):
            if any(str(each).startswith("/proc/self/fd") for each in arguments):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
            return real(*arguments, **options)

        return call

    site.logs = site.home / ("long" * 30)
    site.configure(logs={"dir": str(site.logs)})
    for owner, name in ((os, "stat"), (socket.socket, "bind"), (socket.socket, "connect")):
        monkeypatch.setattr(owner, name, without_proc(getattr(owner, name)))
    daemon = site.start()
    assert send(site, daemon, PAUSE) == {"reply": {}}


def test_a_name_from_the_environment_is_shown_as_claimed_everywhere(site, monkeypatch):
    # Whoever runs the tests may have a login, which would go first.
    monkeypatch.setattr(callers, "open", lambda _: open(os.devnull), raising=False)  # noqa: SIM115
    monkeypatch.setenv("SUDO_USER", "alice")
    site.write("a.sh")
    site.scan()
    finding = only_finding()
    assert "approved by claimed:alice" in run("approve", finding["id"], "--reason", "known")
    assert "claimed:alice" in file_of(site, finding).read_text()
    daemon = site.start()
    window = json.loads(
        run_with_daemon(daemon, "window", "open", "--paths=a", "--minutes=5", "--reason=x", "--json")
    )
    run_with_daemon(daemon, "window", "close", window["id"])
    run_with_daemon(daemon, "test-alert")
    daemon.stop()
    assert {(act["who"], act["claimed"]) for act in site.ledger(verb="REVIEW")} == {("claimed:alice", True)}
    assert "by claimed:alice" in run("window", "list", "--all")
    assert "asked for by claimed:alice" in site.escalations()[-1]
    text = report(site.home)["body"]
    assert text.count("alice") == text.count("claimed:alice") >= 4


def test_a_login_that_the_kernel_gives_is_not_claimed_and_goes_first(tmp_path, monkeypatch):
    (login := tmp_path / "loginuid").write_text("54321")
    monkeypatch.setattr(callers, "open", lambda _: login.open(), raising=False)
    monkeypatch.setenv("SUDO_USER", "alice")
    fields = callers.this_process().fields()
    assert (fields["who"], "claimed" in fields) == ("54321", False)
