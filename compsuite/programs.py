"""Other processes: our own, and commands that the operator has configured."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence

from compsuite.errors import describe

POLL_SECONDS = 0.1


def python_command(module: str) -> list[str]:
    """The command that calls a module's `serve`. Nothing is imported from the working folder."""
    home = os.path.dirname(os.path.dirname(__file__))
    boot = f"import sys; sys.path.append(sys.argv[1]); from {module} import serve; serve()"
    return [sys.executable, "-P", "-X", f"utf8={sys.flags.utf8_mode}", "-c", boot, home]


def run_program(argv: Sequence[str], data: bytes, timeout: float, cancel: threading.Event) -> str | None:
    """Run it without a shell, with `data` on standard input, and return what went wrong, if anything did.

    Its output is dropped: it could hold a secret, or a line that passes for an anchor or a marker.
    """
    try:
        process = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, process_group=0
        )
    except OSError as error:
        return f"it cannot be started: {describe(error)}"
    threading.Thread(target=_feed, args=(process, data), daemon=True).start()
    for _ in range(max(1, round(timeout / POLL_SECONDS))):
        if cancel.is_set():
            break
        with contextlib.suppress(subprocess.TimeoutExpired):
            code = process.wait(POLL_SECONDS)
            return None if code == 0 else f"exit code {code}" if code > 0 else f"killed by signal {-code}"
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    return "stopped before its end" if cancel.is_set() else f"killed after {timeout:g} seconds"


def _feed(process: subprocess.Popen[bytes], data: bytes) -> None:
    assert process.stdin is not None
    with contextlib.suppress(OSError), process.stdin:
        process.stdin.write(data)
