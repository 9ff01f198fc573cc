"""Running a function in a process of its own, so that it can be killed and does not slow the loop."""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from compsuite.errors import CompSuiteError, describe
from compsuite.programs import python_command
from compsuite.tasks import wait_until

T = TypeVar("T")
NICENESS = 3


class SubprocessJob(Generic[T]):
    """A call that starts at once, in a new process. Once it `is_done`, it has a `result` or an `error`."""

    def __init__(self, function: Callable[..., T], *arguments: Any) -> None:
        self.result: T | None = None
        self.error = "its process died"
        self._process: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(target=self._exchange, args=((function, arguments),), daemon=True)
        try:
            self._process = subprocess.Popen(
                python_command(__name__), stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0
            )
            self._thread.start()
        except (OSError, RuntimeError) as error:
            # A limit on processes or descriptors fails the job, and must not end the daemon.
            self.error = f"its process cannot be started: {describe(error)}"
            self.kill()

    @property
    def is_done(self) -> bool:
        return not self._thread.is_alive()

    async def wait(
        self, clock: Callable[[], float], seconds: float, give_up: Callable[[], bool] = lambda: False
    ) -> bool:
        """Wait for the job's end, and return whether it came. If not, the job is killed."""
        deadline = clock() + seconds
        try:
            await wait_until(lambda: self.is_done or clock() >= deadline or give_up())
            return self.is_done
        finally:
            self.kill()

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()
        if self._thread.is_alive():
            self._thread.join(1)

    def _exchange(self, call: object) -> None:
        process = self._process
        assert process is not None and process.stdin is not None and process.stdout is not None
        try:
            with process:
                pickle.dump(call, process.stdin)
                process.stdin.flush()
                self.result, self.error = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            pass


def serve() -> None:
    """The job's process: read the call from standard input, and write its outcome to standard output."""
    # Lower the job's priority. The systemd unit refuses this call, and gives the whole service a low one.
    with contextlib.suppress(PermissionError):
        os.nice(NICENESS)
    function, arguments = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        answer = function(*arguments), ""
    except OSError as error:
        answer = None, describe(error)
    except CompSuiteError as error:
        answer = None, str(error)
    pickle.dump(answer, sys.stdout.buffer)
    sys.stdout.flush()


def _end_with_parent() -> None:
    """Exit when the parent has gone, since the log folder's lock may then pass to another run."""
    os.read(0, 1)
    os._exit(1)
