"""A failure that passes is no alarm, and one that does not is one Error."""

import errno
import fcntl
import os
import shutil
import signal
import subprocess

import pytest

from tests.support.rules import errors
from tests.support.waiting import wait_for
from tests.support.worker_faults import hook_workers

FAILING_OPEN = """
import os

def open(path, flags, *rest, real=os.open, **options):
    if str(path).endswith("odd.txt"):
        {before}
        raise OSError({number}, os.strerror({number}))
    return real(path, flags, *rest, **options)

os.open = open
"""


def test_a_scan_waits_for_a_file_server_to_give_up_its_lease(site):
    fd = os.open(site.write("a.txt"), os.O_RDONLY)
    asked = []
    before = signal.signal(
        signal.SIGIO, lambda *_: asked.append(signal.setitimer(signal.ITIMER_VIRTUAL, 0.02))
    )
    signal.signal(signal.SIGVTALRM, lambda *_: fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK))
    try:
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        site.scan()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        os.close(fd)
        signal.signal(signal.SIGIO, before)
    assert asked
    assert site.ledger(verb="READ", error=os.strerror(errno.EAGAIN))
    assert errors(site) == []
    assert site.replayed() == site.on_disk()


def test_a_file_that_another_nfs_client_deletes_during_the_read_is_deleted(site, monkeypatch):
    site.write("odd.txt")
    site.scan()
    site.news()
    unlink = "os.unlink(path, **options)"
    hook_workers(site, monkeypatch, FAILING_OPEN.format(number=errno.ESTALE, before=unlink))
    site.write("odd.txt", "edited")
    site.scan()
    assert site.news() == ["deleted odd.txt"]
    assert errors(site) == []


@pytest.mark.timeout(60)
@pytest.mark.parametrize("number", [errno.EINVAL, errno.ENOENT, errno.ESTALE])
def test_a_file_whose_open_always_fails_is_one_error(site, monkeypatch, number):
    hook_workers(site, monkeypatch, FAILING_OPEN.format(number=number, before=""))
    site.write("odd.txt")
    site.scan()
    site.scan()
    assert errors(site) == ["baseline odd.txt unreadable"]


@pytest.mark.skipif(
    not (shutil.which("bindfs") and os.path.exists("/dev/fuse")), reason="needs bindfs and FUSE"
)
def test_a_link_into_a_dead_mount_has_no_effect_on_its_root(site, disks):
    dead = site.home / "dead"
    dead.mkdir()
    with subprocess.Popen(
        ["bindfs", "-f", "-o", "attr_timeout=0,entry_timeout=0", site.outside, dead]
    ) as server:
        try:
            wait_for(dead.is_mount)
            server.send_signal(signal.SIGSTOP)
            (site.root / "direct").symlink_to(dead / "a")
            (site.root / "indirect").symlink_to("direct/b")
            site.scan()
        finally:
            server.kill()
    assert sorted(errors(site)) == ["baseline direct outside-root", "baseline indirect outside-root"]
