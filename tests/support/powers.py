"""Giving up root's powers, and using them in a mount namespace of the test's own."""

import contextlib
import os
import shutil
import subprocess
from functools import cache

import pytest

from tests.support.daemons import COMMAND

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


@contextlib.contextmanager
def private_mounts():
    needs_namespace("-m")
    hold = ["unshare", "-m", "--propagation", "private", "sh", "-c", "echo; read _"]
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        yield Mounts(holder)
