"""Turns the process that made a call into an actor."""

import contextlib
import math
import os
import pwd
import re
import threading
import time
from typing import NamedTuple

from compsuite.attribution.ancestry import Ancestry
from compsuite.attribution.calls import Touch
from compsuite.attribution.parser import decoded
from compsuite.records.fields import Actor
from compsuite.records.text import as_text

UNSET_UID = 2**32 - 1
MAX_ACTORS = 8
MAX_CACHED = 1024
# A user database may be on the network, and the loop must not wait for that.
LOOKUP_SECONDS = 0.05
USER_NAME_SECONDS = 60

_FIELDS = re.compile(
    rb" ppid=(\d{1,10}) pid=(\d{1,10}) auid=(\d{1,10}|-1|unset) uid=(\d{1,10}) (?:[^\x1d]*? )?exe=([^\x1d ]+)"
)
_ENRICHED_NAMES = re.compile(rb'\x1d.*?\bAUID="([^"]{1,256})" UID="([^"]{1,256})"')


class Process(NamedTuple):
    """A process as its SYSCALL line describes it.

    `role` is what rules can test: its uids, its program, and the programs that started it.
    """

    role: tuple[int, int | None, str, tuple[str, ...]]
    pid: int
    ppid: int
    user: str | None
    login: str | None
    """The two names, if the line has them."""


class ActorMaker:
    """Makes actors. It remembers recent processes and user names, since a burst repeats them."""

    def __init__(self, ancestry: Ancestry) -> None:
        self._ancestry = ancestry
        self._processes: dict[bytes, Process | None] = {}
        self._user_names: dict[int, str | None] = {}
        self._names_expire_at = -math.inf
        self._lookup = threading.Thread()

    def actors(self, named: list[Touch], doubted: list[Touch]) -> tuple[list[Actor], bool]:
        """The actors of the `named` calls, in order, and whether they stand for all of both lists.

        A call is stood for by any actor with the same role, as no rule can tell the two apart.
        """
        found: dict[object, tuple[Process, Touch]] = {}
        is_complete = True
        for touch in sorted(named, key=lambda it: it.order) if len(named) > 1 else named:
            if process := self.process_of(touch):
                found.setdefault((process.pid, process.role), (process, touch))
            else:
                is_complete = False
        if len(found) > MAX_ACTORS:
            calls, found = found.values(), {}
            for process, touch in calls:
                found.setdefault(process.role, (process, touch))
            is_complete &= len(found) <= MAX_ACTORS
        listed = list(found.values())[:MAX_ACTORS]
        if doubted:
            roles = {process.role for process, _ in listed}
            is_complete &= all(it is not None and it.role in roles for it in map(self.process_of, doubted))
        return [self._actor(process, touch) for process, touch in listed], is_complete

    def process_of(self, touch: Touch) -> Process | None:
        """The process that made the call, or None if the log does not identify it."""
        if touch.process not in self._processes:
            if len(self._processes) >= MAX_CACHED:
                self._processes.clear()
            self._processes[touch.process] = _parse(touch.process)
        process = self._processes[touch.process]
        if process and (ancestors := self._ancestry.programs_above(touch)):
            return process._replace(role=(*process.role[:3], ancestors))
        return process

    def _actor(self, process: Process, touch: Touch) -> Actor:
        uid, login_uid, exe, ancestors = process.role
        actor: Actor = {
            "uid": uid,
            "user": process.user or self._user_name(uid),
            "login_uid": login_uid,
            "login": None if login_uid is None else process.login or self._user_name(login_uid),
            "pid": process.pid,
            "ppid": process.ppid,
            "exe": exe,
            "audit_id": touch.audit_id.decode(),
        }
        if ancestors:
            actor["ancestors"] = list(ancestors)
        return actor

    def _user_name(self, uid: int) -> str | None:
        """The name of a uid. None if it has none, or the answer has not come in time."""
        if time.monotonic() > self._names_expire_at or len(self._user_names) >= MAX_CACHED:
            self._user_names, self._names_expire_at = {}, time.monotonic() + USER_NAME_SECONDS
        if uid not in self._user_names and not self._lookup.is_alive():
            self._lookup = threading.Thread(target=_look_up, args=(uid, self._user_names), daemon=True)
            with contextlib.suppress(RuntimeError):  # The limit on processes is reached.
                self._lookup.start()
                self._lookup.join(LOOKUP_SECONDS)
        return self._user_names.get(uid)


def _look_up(uid: int, names: dict[int, str | None]) -> None:
    try:
        names[uid] = as_text(pwd.getpwuid(uid).pw_name)
    except KeyError:
        names[uid] = None


def _parse(text: bytes) -> Process | None:
    if not (fields := _FIELDS.match(text)):
        return None
    ppid, pid, auid, uid, exe = fields.groups()
    path = decoded(exe)
    if path is None or not path.startswith(b"/") or b"\0" in path or int(uid) >= UNSET_UID:
        return None
    login_uid = int(auid) if auid.isdigit() and int(auid) < UNSET_UID else None
    names = _ENRICHED_NAMES.search(text, fields.end())
    login, user = map(_user_name, names.groups()) if names else (None, None)
    return Process((int(uid), login_uid, as_text(os.fsdecode(path)), ()), int(pid), int(ppid), user, login)


def _user_name(enriched: bytes) -> str | None:
    return (
        None if enriched == b"unset" or enriched.startswith(b"unknown(") else as_text(os.fsdecode(enriched))
    )
