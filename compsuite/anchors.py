"""Publishing anchors: copies of SEAL lines, sent to standard output and to the `seal.publish` command.

Someone who controls the log folder cannot reach those copies, so they show if the ledger's end is cut off.
"""

import threading
from collections import deque

from compsuite.programs import run_program
from compsuite.services import Service, ServiceContext

TIMEOUT_SECONDS = 30
CLOSE_SECONDS = 2
# A SEAL vouches for all earlier ones. So while the command is slow, only the newest SEAL is kept waiting.
MAX_WAITING = 1


class AnchorService(Service):
    """Runs the `seal.publish` command in a thread, and raises `sink-failing` when it starts to fail."""

    def __init__(self, context: ServiceContext) -> None:
        super().__init__(context)
        self._waiting: deque[bytes] = deque(maxlen=MAX_WAITING)
        self._outcomes: deque[str | None] = deque()
        """For each run of the command: what went wrong, or None."""
        self._is_failing = False
        self._has_tried = False
        self._cancel = threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def is_busy(self) -> bool:
        # Only the first attempt counts, or a command slower than the heartbeat would hold a scan for ever.
        return not self._has_tried and (bool(self._waiting or self._outcomes) or self._is_running)

    @property
    def _is_running(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def publish(self) -> None:
        """Publish the SEAL of the last commit."""
        seal = self.context.last_seal
        self.context.display.anchor(seal)
        if self.context.config.seal.publish:
            self._waiting.append(seal)
            self._start_thread()

    def step(self, ready: bool) -> None:
        self._start_thread()
        while self._outcomes:
            problem = self._outcomes.popleft()
            if problem and not self._is_failing:
                self.context.system_event("sink-failing", f"the seal.publish command failed: {problem}")
            self._is_failing, self._has_tried = problem is not None, True

    def close(self) -> None:
        # This is done twice, since the last SEAL may have been queued just as the thread was ending.
        for _ in range(2):
            self._start_thread()
            if self._thread is not None:
                self._thread.join(CLOSE_SECONDS / 2)
        self._cancel.set()
        if self._thread is not None:
            self._thread.join()
        if problem := next(filter(None, self._outcomes), None):
            self.context.display.note("anchor not published", cause=problem)

    def _start_thread(self) -> None:
        if self._waiting and not self._is_running:
            self._thread = threading.Thread(target=self._send_waiting, daemon=True)
            self._thread.start()

    def _send_waiting(self) -> None:
        while self._waiting and not self._cancel.is_set():
            seal, argv = self._waiting.popleft(), self.context.config.seal.publish
            if argv:
                self._outcomes.append(run_program(argv, seal, TIMEOUT_SECONDS, self._cancel))
