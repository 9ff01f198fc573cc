"""What the service tests share: outside programs, a notify socket, and a disk that can be filled."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tests.support.waiting import wait_for

PROJECT = Path(__file__).parents[2]


def tool(name):
    """The program's path. Without it the test is skipped."""
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(
        f"{name} is not installed"
    )


def private_mounts():
    """The start of a command that runs as root in a mount namespace of its own."""
    command = [tool("unshare"), "--mount", "--propagation", "private"]
    if os.geteuid() != 0 or subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("a private mount namespace needs root")
    return command


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class SmallDisk:
    """A daemon whose log folder is a tmpfs that only it has mounted. With `full` it starts with no room."""

    def __init__(self, site, env=None, full=False):
        site.logs.mkdir()
        fill = 'fallocate -l 2m "$0/filler"' if full else "true"
        script = f'mount -t tmpfs -o size=2m tmpfs "$0" && mkdir "$0/logs" && {fill} && exec "$@"'
        site.configure(logs={"dir": str(site.logs / "logs")})
        self.daemon = site.spawn(
            command=[*private_mounts(), "sh", "-c", script, site.logs, sys.executable, "-m", "compsuite"],
            env=env,
            ready=not full,
        )
        self._site = site
        self._filler = Path(f"/proc/{self.daemon.pid}/root{site.logs}/filler")

    def fill(self):
        with contextlib.suppress(OSError):
            self._filler.write_bytes(bytes(4 << 20))
        for number in range(20):
            self._site.write(f"{number}.txt")

    def free(self):
        self._filler.unlink()


class Manager(contextlib.ExitStack):
    """systemd's end of the notify socket. Each message is kept as a dict."""

    def __init__(self, path=None):
        super().__init__()
        self.address = path or f"@compsuite-test-{uuid.uuid4()}"
        self._socket = self.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        self._socket.bind(self.address.replace("@", "\0"))
        self._socket.setblocking(False)
        self._messages = []

    def env(self, **more):
        return os.environ | {"NOTIFY_SOCKET": self.address, "WATCHDOG_USEC": "200000"} | more

    def heard(self):
        with contextlib.suppress(BlockingIOError):
            while True:
                lines = self._socket.recv(4096).decode().split("\n")
                self._messages.append(dict(line.split("=", 1) for line in lines))
        return self._messages

    def forget(self):
        self.heard().clear()

    def until(self, key, start="", count=1):
        def matching():
            found = [message for message in self.heard() if key in message and message[key].startswith(start)]
            return found if len(found) >= count else None

        return wait_for(matching, f"{key}={start}")
