"""A stand-in for systemd, as the daemon sees it."""

import contextlib
import os
import socket
import uuid

from tests.support.waiting import wait_for


class NotifySocket(contextlib.ExitStack):
    """systemd's end of the notify socket. Each message is kept as a dict."""

    def __init__(self, path=None):
        super().__init__()
        self.address = path or f"@compsuite-test-{uuid.uuid4()}"
        self._socket = self.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        self._socket.bind(self.address.replace("@", "\0"))
        self._socket.setblocking(False)
        self._messages = []

    def env(self, **more):
        """Return the environment in which a daemon notifies this socket."""
        return os.environ | {"NOTIFY_SOCKET": self.address, "WATCHDOG_USEC": "200000"} | more

    def heard(self):
        """Return every message so far."""
        with contextlib.suppress(BlockingIOError):
            while True:
                lines = self._socket.recv(4096).decode().split("\n")
                self._messages.append(dict(line.split("=", 1) for line in lines))
        return self._messages

    def forget(self):
        self.heard().clear()

    def until(self, key, start="", count=1):
        """Wait for `count` messages whose value for `key` begins with `start`, and return them."""

        def matching():
            found = [message for message in self.heard() if key in message and message[key].startswith(start)]
            return found if len(found) >= count else None

        return wait_for(matching, f"{key}={start}")
