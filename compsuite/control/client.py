"""A command's end: ask the daemon, or with none running make a short run for the one request."""

import os
import socket
import time
from typing import Any

import orjson

from compsuite.control.address import address
from compsuite.control.requests import Request, parse_request
from compsuite.errors import CannotWork, Locked, UsageError
from compsuite.provenance.inputs import read_config
from compsuite.records.text import as_text
from compsuite.state.load import ledger_folder

ANSWER_SECONDS = 300
# A daemon that is starting or stopping holds the lock and has no socket.
LOCK_TRIES = 100


def request(
    file: str,
    name: str,
    arguments: dict[str, Any],
    seconds: float = ANSWER_SECONDS,
    needs_ledger: bool = True,
) -> dict[str, Any]:
    """The handler's reply, once its records are committed. The first word of `name` is the command."""
    logs = read_config(file, []).logs.dir
    try:
        sudo_user = as_text(os.environ.get("SUDO_USER", "")) or None
        message = orjson.dumps({"name": name, "arguments": arguments, "sudo_user": sudo_user}) + b"\n"
    except orjson.JSONEncodeError:
        raise UsageError("an argument is not valid UTF-8; type it again.") from None
    checked = parse_request(name, arguments)
    if needs_ledger:
        ledger_folder(logs)
    for _ in range(LOCK_TRIES):
        if (reply := _ask(logs, message, seconds)) is not None:
            return reply
        try:
            return _run_alone(file, name, checked)
        except Locked as error:
            locked = error
    raise locked


def _ask(logs: str, message: bytes, seconds: float) -> dict[str, Any] | None:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(seconds)
        try:
            with address(logs) as name:
                connection.connect(name)
        except (FileNotFoundError, ConnectionRefusedError, BlockingIOError):
            return None
        except PermissionError:
            raise CannotWork(f"{logs}: only root and the daemon's own user may do this. Use sudo.") from None
        try:
            connection.sendall(message)
            with connection.makefile("rb") as stream:
                answer = orjson.loads(stream.readline())
        except (ConnectionResetError, BrokenPipeError):
            # The connection was closed with the request unread, so it is safe to ask again.
            return None
        except (OSError, orjson.JSONDecodeError):
            raise CannotWork(
                "the daemon did not answer. See whether it did the work, then try again."
            ) from None
    if "error" in answer:
        raise (UsageError if answer["exit_code"] == UsageError.exit_code else CannotWork)(answer["error"])
    reply: dict[str, Any] = answer["reply"]
    return reply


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
