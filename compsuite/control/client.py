"""The client side of the control socket."""

import os
import socket
from typing import Any

import orjson

from compsuite.control.address import address
from compsuite.errors import CannotWork, UsageError
from compsuite.records.text import as_text

ANSWER_SECONDS = 300


def encode_request(name: str, arguments: dict[str, Any]) -> bytes:
    """Encode a request as the line that is sent over the socket."""
    sudo_user = as_text(os.environ.get("SUDO_USER", "")) or None
    try:
        return orjson.dumps({"name": name, "arguments": arguments, "sudo_user": sudo_user}) + b"\n"
    except orjson.JSONEncodeError:
        raise UsageError("an argument is not valid UTF-8; type it again.") from None


def ask_daemon(logs: str, message: bytes, work_seconds: float) -> dict[str, Any] | None:
    """Send an encoded request, and return the reply. Return None if no daemon has read the request.

    `work_seconds` is how long the request's own work may take. An error in the reply is raised here.
    """
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(work_seconds + ANSWER_SECONDS)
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
