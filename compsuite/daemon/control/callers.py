"""Who is asking. It comes from the kernel, not from the request."""

import contextlib
import os
import pwd
import socket
import struct
import sys
from typing import Any, NamedTuple

from compsuite.records.text import as_text

_NO_LOGIN = 2**32 - 1
_LOCAL_PEERCRED = 0, 1  # On macOS: level and option.


class Caller(NamedTuple):
    uid: int
    user: str
    login: str | None
    """The person behind `sudo`, if that is someone else."""

    def fields(self) -> dict[str, Any]:
        """For a REVIEW record."""
        return {"who": self.login or self.user, "user": self.user, "uid": self.uid}


def this_process() -> Caller:
    return _caller(os.geteuid(), os.getpid(), os.environ.get("SUDO_USER"))


def peer(connection: socket.socket, sudo_user: str | None) -> Caller:
    if sys.platform == "linux":
        pid, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    else:
        pid, uid = 0, struct.unpack_from("II", connection.getsockopt(*_LOCAL_PEERCRED, 76))[1]
    return _caller(uid, pid, sudo_user)


def _caller(uid: int, pid: int, sudo_user: str | None) -> Caller:
    """The kernel's login id cannot be changed by its user, so it goes before what `sudo` left behind."""
    login_uid = _NO_LOGIN
    with contextlib.suppress(OSError, ValueError), open(f"/proc/{pid}/loginuid") as file:
        login_uid = int(file.read())
    login = _name(login_uid) if login_uid not in (_NO_LOGIN, uid) else sudo_user and as_text(sudo_user[:256])
    return Caller(uid, _name(uid), login if login and login != _name(uid) else None)


def _name(uid: int) -> str:
    try:
        return as_text(pwd.getpwuid(uid).pw_name)
    except KeyError:
        return str(uid)
