"""Carrying out a command's request: by the running daemon, or else by a short run made for that request."""

import time
from typing import Any

from compsuite.control.client import ask_daemon, encode_request
from compsuite.control.requests import Request, parse_request
from compsuite.errors import Locked, UsageError
from compsuite.provenance.inputs import read_config
from compsuite.state.load import ledger_folder

# A daemon that is starting or stopping holds the lock and has no socket.
LOCK_TRIES = 100


def request(
    file: str, name: str, arguments: dict[str, Any], work_seconds: float = 0, needs_ledger: bool = True
) -> dict[str, Any]:
    """Return the reply to a request, once its records are committed.

    `file` is the config. `work_seconds` is how much longer than usual the daemon may take to answer.
    """
    logs = read_config(file, []).logs.dir
    message, checked = encode_request(name, arguments), parse_request(name, arguments)
    if needs_ledger:
        ledger_folder(logs)
    for _ in range(LOCK_TRIES):
        if (reply := ask_daemon(logs, message, work_seconds)) is not None:
            return reply
        try:
            return _run_alone(file, name, checked)
        except Locked as error:
            locked = error
    raise locked


def _run_alone(file: str, name: str, checked: Request) -> dict[str, Any]:
    from compsuite.control.callers import this_process
    from compsuite.control.server import ControlServer
    from compsuite.daemon.console import Console
    from compsuite.daemon.session import Session

    def step() -> None:
        session.step(ready=False)
        session.writer.flush_or_fail()
        time.sleep(0.02)

    with Session(file, name.split()[0], Console()) as session:
        session.writer.flush_or_fail()
        try:
            outcome = session.handlers[name](this_process(), checked)
            while (reply := outcome() if callable(outcome) else outcome) is None:
                step()
            # Other commands may have taken this run for the daemon meanwhile.
            while any(isinstance(each, ControlServer) and each.is_busy for each in session.services):
                step()
        except (UsageError, KeyboardInterrupt):
            session.stop()
            raise
        session.stop()
    return reply
