"""Finding out who made a request, so that the ledger can name them.

The kernel is asked where it can tell. A name that only the request itself gives is marked as claimed.
"""

import contextlib
import os
import pwd
import socket
import struct
import sys
from typing import NamedTuple

from compsuite.records.fields import Record
from compsuite.records.text import as_text

_NO_LOGIN_UID = 2**32 - 1
MAX_NAME_CHARACTERS = 256
_LOCAL_PEERCRED = 0, 1  # On macOS: level and option.


class Caller(NamedTuple):
    """The user who made a request."""

    uid: int
    user: str
    login: str | None
    """The user who logged in, if that is not `user`: the person behind `sudo`."""
    is_claimed: bool = False
    """Whether `login` comes from the caller's `SUDO_USER`, which the kernel does not vouch for."""

    def fields(self) -> Record:
        """Return the fields that name the caller in a REVIEW record.

        The `claimed:` prefix is a part of `who`, so that no output can show a claimed name without it.
        """
        if self.is_claimed:
            return {"who": f"claimed:{self.login}", "user": self.user, "uid": self.uid, "claimed": True}
        return {"who": self.login or self.user, "user": self.user, "uid": self.uid}


def this_process() -> Caller:
    """Return the user of this process, for work that was not requested over the socket."""
    return _identify(os.geteuid(), os.getpid(), os.environ.get("SUDO_USER"))


def peer(connection: socket.socket, sudo_user: str | None) -> Caller:
    """Return the user at the other end of a connection. `sudo_user` is the name that the request claims."""
    if sys.platform == "linux":
        pid, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    else:
        pid, uid = 0, struct.unpack_from("II", connection.getsockopt(*_LOCAL_PEERCRED, 76))[1]
    return _identify(uid, pid, sudo_user)


def _identify(uid: int, pid: int, sudo_user: str | None) -> Caller:
    """Make the `Caller` for a process. The kernel's login id is preferred to `sudo_user`, which can be
    forged."""
    login_uid = _NO_LOGIN_UID
    with contextlib.suppress(OSError, ValueError), open(f"/proc/{pid}/loginuid") as file:
        login_uid = int(file.read())
    user = _user_name(uid)
    if login_uid not in (_NO_LOGIN_UID, uid):
        return Caller(uid, user, _user_name(login_uid))
    if sudo_user and sudo_user != user:
        return Caller(uid, user, as_text(sudo_user[:MAX_NAME_CHARACTERS]), is_claimed=True)
    return Caller(uid, user, None)


def _user_name(uid: int) -> str:
    try:
        return as_text(pwd.getpwuid(uid).pw_name)
    except KeyError:
        return str(uid)
