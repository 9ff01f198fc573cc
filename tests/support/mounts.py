"""Mounts for the tests, always in a private mount namespace, so that none reaches the host."""

import contextlib
import ctypes
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

from tests.support.daemons import COMMAND
from tests.support.host import tool

_CLONE_NEWNS = 0x20000


@cache
def _may_unshare(*flags):
    return (
        shutil.which("unshare")
        and subprocess.run(["unshare", *flags, "true"], capture_output=True).returncode == 0
    )


def may_mount():
    return _may_unshare("-m")


def needs_namespace(*flags):
    """Skip the test unless `unshare` is allowed with these flags."""
    if not _may_unshare(*flags):
        pytest.skip(f"`unshare {' '.join(flags)}` is not allowed here; run as root")


class MountNamespace:
    """A mount namespace that ends with the test. A command enters it by starting with `prefix`."""

    def __init__(self, holder):
        self.prefix = ["nsenter", "-m", "-t", str(holder.pid)]
        self._pid = holder.pid

    def sh(self, script, *args):
        """Run a shell script in the namespace, and return its output."""
        return subprocess.check_output([*self.prefix, "sh", "-ec", script, "sh", *args], text=True)

    def view(self, path):
        """Return a path by which the test process reaches what the namespace has at `path`."""
        return type(path)(f"/proc/{self._pid}/root{path}")


@cache
def leave_host_mounts():
    """Move this process to a mount namespace of its own, so that no mount outlasts it."""
    needs_namespace("-m")
    assert ctypes.CDLL(None).unshare(_CLONE_NEWNS) == 0
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)


class ScratchMounts:
    """Mounts below one folder, which the test process and a `SteppedDaemon` see. All are undone at exit."""

    def __init__(self, home):
        leave_host_mounts()
        self._home = home

    def __enter__(self):
        return self

    def __exit__(self, *_):
        while points := self.points():
            self.unmount(points[-1])

    def points(self):
        """Return the mount points below the folder, oldest first."""
        with open("/proc/self/mountinfo") as table:
            points = [type(self._home)(line.split()[4]) for line in table]
        return [point for point in points if point.is_relative_to(self._home)]

    def disk(self, name, **files):
        """Mount a new tmpfs with these .txt files, and return its path. `bind` mounts it elsewhere too."""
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
def mount_namespace():
    """Keep a new `MountNamespace` alive, by a process that waits in it."""
    needs_namespace("-m")
    hold = ["unshare", "-m", "--propagation", "private", "sh", "-c", "echo; read _"]
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        yield MountNamespace(holder)


def unshare_prefix():
    """Return the words that run a command as root in a new mount namespace, or skip the test."""
    if os.geteuid() != 0 or not may_mount():
        pytest.skip("a private mount namespace needs root")
    return [tool("unshare"), "--mount", "--propagation", "private"]


class DaemonOnSmallDisk:
    """A daemon whose log folder is a tmpfs that only it has mounted. With `full` it starts with no room."""

    def __init__(self, site, env=None, full=False):
        site.logs.mkdir()
        fill = 'fallocate -l 2m "$0/filler"' if full else "true"
        script = f'mount -t tmpfs -o size=2m tmpfs "$0" && mkdir "$0/logs" && {fill} && exec "$@"'
        site.configure(logs={"dir": str(site.logs / "logs")})
        self.daemon = site.spawn(
            command=[*unshare_prefix(), "sh", "-c", script, site.logs, *COMMAND],
            env=env,
            ready=not full,
        )
        self._site = site
        self._filler = Path(f"/proc/{self.daemon.pid}/root{site.logs}/filler")

    def fill(self):
        """Fill the disk, and then make changes that the daemon cannot record."""
        with contextlib.suppress(OSError):
            self._filler.write_bytes(bytes(4 << 20))
        for number in range(20):
            self._site.write(f"{number}.txt")

    def free(self):
        self._filler.unlink()
