"""Copies of SEAL lines for places out of the log folder's reach: standard output, and a command."""

import threading
from collections import deque

from compsuite.journal.writer import Writer
from compsuite.programs import run_program
from compsuite.services import Service

TIMEOUT_SECONDS = 30
CLOSE_SECONDS = 2
# A SEAL vouches for all before it, so behind a slow command only the newest need wait.
MAX_WAITING = 1


class AnchorService(Service):
    def __init__(self, writer: Writer) -> None:
        super().__init__(writer)
        self._waiting: deque[bytes] = deque(maxlen=MAX_WAITING)
        self._problems: deque[str | None] = deque()
        self._is_failing = False
        self._has_tried = False
        self._cancel = threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def is_busy(self) -> bool:
        """For the first attempt only, or a command slower than the heartbeat would hold a scan for ever."""
        return not self._has_tried and (bool(self._waiting or self._problems) or self._is_running)

    @property
    def _is_running(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def publish(self) -> None:
        """The last commit's SEAL."""
        seal = self.writer.journal.last_seal
        self.writer.console.anchor(seal)
        if self.writer.config.seal.publish:
            self._waiting.append(seal)
            self._start()

    def step(self, ready: bool) -> None:
        self._start()
        while self._problems:
            problem = self._problems.popleft()
            if problem and not self._is_failing:
                reason = f"the seal.publish command failed: {problem}"
                self.writer.recorder.system_event("sink-failing", self.writer.folder.path, reason, "scan")
            self._is_failing, self._has_tried = problem is not None, True

    def close(self) -> None:
        for _ in range(2):
            self._start()
            if self._thread is not None:
                self._thread.join(CLOSE_SECONDS / 2)
        self._cancel.set()
        if self._thread is not None:
            self._thread.join()
        if problem := next(filter(None, self._problems), None):
            self.writer.console.note("anchor not published", cause=problem)

    def _start(self) -> None:
        if self._waiting and not self._is_running:
            self._thread = threading.Thread(target=self._send, daemon=True)
            self._thread.start()

    def _send(self) -> None:
        while self._waiting and not self._cancel.is_set():
            seal, argv = self._waiting.popleft(), self.writer.config.seal.publish
            if argv:
                self._problems.append(run_program(argv, seal, TIMEOUT_SECONDS, self._cancel))
