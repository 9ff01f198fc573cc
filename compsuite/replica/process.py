"""The subprocess in which a `Shipper` works.

A store can hang, and a dead mount beyond the reach of any timeout, but a process can be killed. Unlike a
`SubprocessJob` it stays for the next round, since importing boto3 takes longer than an upload.
"""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from typing import Any

from compsuite.errors import describe
from compsuite.jobs import NICENESS
from compsuite.programs import python_command
from compsuite.records.replica import Destination, Shipped
from compsuite.replica.shipper import RoundOutcome, Shipper
from compsuite.replica.source import LedgerExtent
from compsuite.replica.store import Credentials


class ShipperProcess:
    """The daemon's end. It does one round at a time, and its process starts with the first."""

    def __init__(self, destination: Destination, credentials: Credentials | None) -> None:
        self.destination = destination
        self.is_dead = False
        self.rounds_under_way = 0
        self._credentials = credentials
        self._rounds: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._outcomes: queue.SimpleQueue[RoundOutcome] = queue.SimpleQueue()
        self._process: subprocess.Popen[bytes] | None = None

    def begin(self, shipped: Shipped, has_moved: bool, extent: LedgerExtent) -> None:
        """Start a round with the arguments of `Shipper.ship`."""
        self.rounds_under_way += 1
        self._rounds.put((shipped, has_moved, extent))
        if self._process is None:
            try:
                self._process = subprocess.Popen(
                    python_command(__name__), stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0
                )
                threading.Thread(target=self._exchange, args=(self._process,), daemon=True).start()
            except (OSError, RuntimeError) as error:
                self._die(f"its process cannot be started: {describe(error)}")

    def outcome(self, wait_seconds: float = 0) -> RoundOutcome | None:
        """The outcome of the round, once it has ended."""
        try:
            outcome = self._outcomes.get(timeout=max(0, wait_seconds))
        except queue.Empty:
            return None
        self.rounds_under_way -= 1
        return outcome

    def kill(self) -> None:
        self.is_dead = True
        self._rounds.put(None)
        if self._process is not None:
            self._process.kill()

    def _die(self, cause: str) -> None:
        self.kill()
        self._outcomes.put(RoundOutcome(error=cause))

    def _exchange(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin is not None and process.stdout is not None
        with contextlib.suppress(OSError), process:
            try:
                pickle.dump((self.destination, self._credentials), process.stdin)
                while arguments := self._rounds.get():
                    pickle.dump(arguments, process.stdin)
                    process.stdin.flush()
                    self._outcomes.put(pickle.load(process.stdout))
            except (OSError, EOFError, pickle.UnpicklingError):
                self._die("its process died")


def serve() -> None:
    """The subprocess: answer each round on standard input, and exit as soon as the daemon has gone."""
    # A service manager may signal every process of the daemon, whose stop has yet to be shipped then.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(PermissionError):
        os.nice(NICENESS)
    messages: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def receive() -> None:
        try:
            with open(0, "rb", closefd=False) as pipe:
                while True:
                    messages.put(pickle.load(pipe))
        finally:
            os._exit(0)

    threading.Thread(target=receive, daemon=True).start()
    shipper = Shipper(*messages.get())
    while True:
        pickle.dump(shipper.ship(*messages.get()), sys.stdout.buffer)
        sys.stdout.flush()
