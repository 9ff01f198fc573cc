"""Giving up root's powers, and using them in a mount namespace of the test's own."""

import contextlib
import ctypes
import os
import shutil
import subprocess
from functools import cache

import pytest

from tests.support.daemons import COMMAND

_CLONE_NEWNS = 0x20000
_DROPPED = "-dac_override,-dac_read_search,-lease"
WITHOUT_POWERS = ["setpriv", f"--bounding-set={_DROPPED}", f"--inh-caps={_DROPPED}"] * (
    os.geteuid() == 0
) + COMMAND


@cache
def _may_unshare(*flags):
    return (
        shutil.which("unshare")
        and subprocess.run(["unshare", *flags, "true"], capture_output=True).returncode == 0
    )


def may_mount():
    return _may_unshare("-m")


def needs_namespace(*flags):
    if not _may_unshare(*flags):
        pytest.skip(f"`unshare {' '.join(flags)}` is not allowed here; run as root")


class Mounts:
    """Mounts that only the commands given `prefix` see, and that end with the test."""

    def __init__(self, holder):
        self.prefix = ["nsenter", "-m", "-t", str(holder.pid)]
        self._pid = holder.pid

    def sh(self, script, *args):
        return subprocess.check_output([*self.prefix, "sh", "-ec", script, "sh", *args], text=True)

    def view(self, path):
        """The path as the namespace sees it."""
        return type(path)(f"/proc/{self._pid}/root{path}")


@cache
def _leave_the_hosts_mounts():
    """From here on this process has a mount namespace of its own, so that nothing outlasts it."""
    needs_namespace("-m")
    assert ctypes.CDLL(None).unshare(_CLONE_NEWNS) == 0
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)


class OwnMounts:
    """Mounts below one folder that the test's own process sees, and with it a daemon that it steps."""

    def __init__(self, home):
        _leave_the_hosts_mounts()
        self._home = home

    def __enter__(self):
        return self

    def __exit__(self, *_):
        while points := self.points():
            self.unmount(points[-1])

    def points(self):
        with open("/proc/self/mountinfo") as table:
            points = [type(self._home)(line.split()[4]) for line in table]
        return [point for point in points if point.is_relative_to(self._home)]

    def disk(self, name, **files):
        """A new file system with these .txt files. `bind` mounts it elsewhere, again and again."""
        path = self._home / name
        path.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "disk", path], check=True)
        for stem, content in files.items():
            (path / f"{stem}.txt").write_text(content)
        return path

    def bind(self, source, target):
        subprocess.run(["mount", "--bind", source, target], check=True)

    def unmount(self, path):
        subprocess.run(["umount", "--lazy", path], check=True)


@contextlib.contextmanager
def private_mounts():
    needs_namespace("-m")
    hold = ["unshare", "-m", "--propagation", "private", "sh", "-c", "echo; read _"]
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        yield Mounts(holder)
