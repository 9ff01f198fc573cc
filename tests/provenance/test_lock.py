"""The writer's lock: it keeps other writers out, and readers cannot use it."""

import contextlib
import fcntl
import os
import subprocess
import sys

import pytest

from compsuite.errors import Locked
from compsuite.provenance.folder import LogFolder
from compsuite.query.status import read_status
from tests.findings.helpers import run
from tests.support.invariants import check_invariants
from tests.support.waiting import wait_for

READER = 54321
pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or sys.platform != "linux", reason="needs root on Linux, to act as a reader"
)
MODES = pytest.mark.parametrize("mode", ["-s", "-x"])


@contextlib.contextmanager
def reader(folder, script):
    """A member of the folder's group runs the script there, and keeps what it took."""
    for path in (folder, *folder.iterdir()):
        os.chown(path, -1, READER)
    user = ["setpriv", f"--reuid={READER}", f"--regid={READER}", "--clear-groups"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*user, "sh", "-c", script], cwd=folder, **pipes) as process:
        assert process.stdout.readline() == b"\n"
        yield


def locking(folder, mode):
    return reader(folder, f"flock {mode} . sh -c 'echo; read _'")


@contextlib.contextmanager
def first_release(folder):
    """Takes the lock as that release does. Yields whether it got it."""
    fd = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        yield False
    else:
        yield True
    finally:
        os.close(fd)


def daemon_is(site):
    return read_status(LogFolder(str(site.logs)))["daemon"]


@MODES
def test_a_reader_does_not_keep_the_daemon_out_nor_let_a_second_one_in(site, mode):
    site.scan()
    with locking(site.logs, mode):
        daemon = site.start()
        site.write("a.sh")
        daemon.settle()
        assert daemon_is(site) == "running"
        check_invariants(site)
        with pytest.raises(Locked):
            site.scan()
        for path in site.logs.glob(".lock*"):
            path.unlink()
        with pytest.raises(Locked):
            site.scan()
        daemon.step()
        assert daemon_is(site) == "running"

    def keeps_the_first_release_out():
        with first_release(site.logs) as has_lock:
            return not has_lock

    wait_for(keeps_the_first_release_out)
    daemon.stop()
    assert not keeps_the_first_release_out()
    assert list(site.logs.glob(".lock*")) == []


def test_a_lock_whose_taker_has_ended_is_no_writers(site):
    if os.readlink("/proc/self/ns/pid") != "pid:[4026531836]":
        pytest.skip("inside a pid namespace, the kernel does not list such a lock")
    site.scan()
    with reader(site.logs, "exec 9<.; flock -x 9; echo; read _"):
        site.scan()


@MODES
def test_a_reader_cannot_make_a_dead_daemon_look_alive(site, mode):
    site.scan()
    with locking(site.logs, mode):
        daemon = site.spawn()
        assert daemon_is(site) == "running"
        with pytest.raises(Locked):
            LogFolder(str(site.logs)).claim()
        daemon.kill()
        with reader(site.logs, f"flock {mode} .lock* sh -c 'echo; read _'"):
            assert daemon_is(site) == "crashed"
            check_invariants(site)
            site.scan()
    assert list(site.logs.glob(".lock*")) == []


def test_the_first_release_and_this_one_exclude_each_other(site):
    daemon = site.start()
    with first_release(site.logs) as has_lock:
        assert not has_lock
    daemon.kill()
    with first_release(site.logs) as has_lock:
        assert has_lock
        assert daemon_is(site) == "running"
        with pytest.raises(Locked):
            site.scan()


def test_a_writer_that_has_lost_its_lock_to_another_commits_nothing_more(site):
    site.scan()
    with locking(site.logs, "-s"):
        daemon = site.start()
        next(site.logs.glob(".lock*")).unlink()
        (other := LogFolder(str(site.logs))).claim()
        before = site.ledger()
        with pytest.raises(Locked):
            daemon.stop()
        other.release()
    assert site.ledger() == before


@MODES
def test_a_reader_does_not_keep_a_drain_out(site, mode):
    site.write("a.sh")
    site.scan()
    with locking(site.logs / "provenance", mode):
        assert "Tested 1 of 1" in run("drain")
    check_invariants(site)
