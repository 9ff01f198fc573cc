"""Who is asking, according to the kernel. A name that comes from the request is marked as claimed."""

import contextlib
import os
import pwd
import socket
import struct
import sys
from typing import Any, NamedTuple

from compsuite.records.text import as_text

_NO_LOGIN = 2**32 - 1
MAX_NAME_CHARACTERS = 256
_LOCAL_PEERCRED = 0, 1  # On macOS: level and option.


class Caller(NamedTuple):
    uid: int
    user: str
    login: str | None
    """The person behind `sudo`, if that is someone else."""
    is_claimed: bool = False
    """Whether `login` is only the caller's word."""

    def fields(self) -> dict[str, Any]:
        """For a REVIEW record. The mark is a part of `who`, so that nothing can show the name without it."""
        if self.is_claimed:
            return {"who": f"claimed:{self.login}", "user": self.user, "uid": self.uid, "claimed": True}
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
    user = _name(uid)
    if login_uid not in (_NO_LOGIN, uid):
        return Caller(uid, user, _name(login_uid))
    if sudo_user and sudo_user != user:
        return Caller(uid, user, as_text(sudo_user[:MAX_NAME_CHARACTERS]), is_claimed=True)
    return Caller(uid, user, None)


def _name(uid: int) -> str:
    try:
        return as_text(pwd.getpwuid(uid).pw_name)
    except KeyError:
        return str(uid)
