"""Starting other programs: CompSuite's own Python subprocesses, and the commands that the config names."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import Any

from compsuite.errors import describe

POLL_SECONDS = 0.1


def python_command(module: str) -> list[str]:
    """Return the command line of a Python process that calls the `serve` function of one of our modules.

    The process imports nothing from the working folder.
    """
    package_parent = os.path.dirname(os.path.dirname(__file__))
    script = f"import sys; sys.path.append(sys.argv[1]); from {module} import serve; serve()"
    return [sys.executable, "-P", "-X", f"utf8={sys.flags.utf8_mode}", "-c", script, package_parent]


def run_program(
    argv: Sequence[str],
    data: bytes,
    timeout: float,
    cancel: threading.Event,
    user: tuple[int, int] | None = None,
) -> str | None:
    """Run a program with `data` on its standard input. Return None on success, or else what went wrong.

    No shell is used. After `timeout` seconds, or once `cancel` is set, its whole process group is killed. Its
    output is discarded, since it could hold a secret, or a line that looks like one of our anchors or
    escalations. Root may give `user`, a uid and a gid, to run it as someone else.
    """
    identity: dict[str, Any] = {"user": user[0], "group": user[1], "extra_groups": []} if user else {}
    try:
        process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
            **identity,
        )
    except OSError as error:
        return f"it cannot be started: {describe(error)}"
    threading.Thread(target=_write_input, args=(process, data), daemon=True).start()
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


def _write_input(process: subprocess.Popen[bytes], data: bytes) -> None:
    assert process.stdin is not None
    with contextlib.suppress(OSError), process.stdin:
        process.stdin.write(data)
