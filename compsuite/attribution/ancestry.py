"""Which programs started a process. A package's scripts are told from other processes in this way.

The log has no process tree. But each process that starts another logs that call with its own pid, its
parent's and its program, so the tree can be followed upwards from any call.
"""

import re
from typing import NamedTuple

from compsuite.attribution.calls import FileCall
from compsuite.attribution.names import SKEW_MS
from compsuite.attribution.parser import decoded
from compsuite.records.text import as_text

MAX_PARENTS = 50_000
MAX_STATES_OF_A_PID = 8
MAX_GENERATIONS = 32
MAX_PROGRAM_BYTES = 256

_FIELDS = re.compile(
    rb" ppid=(\d{1,10}) pid=(\d{1,10}) auid=(\S{1,10}) [^\x1d]*? ses=(\S{1,10})"
    rb" (?:[^\x1d]*? )?exe=([^\x1d ]+)"
)


class _Parent(NamedTuple):
    """A process as it was when it started another, from `since_ms` on."""

    since_ms: int
    ppid: int
    session: bytes
    exe: bytes


class Ancestry:
    """The processes that were lately seen to start others, by pid."""

    def __init__(self) -> None:
        self._parents: dict[int, list[_Parent]] = {}
        """The one that was seen longest ago comes first. A pid may have had several programs or processes."""

    def note_fork(self, ms: int, process: bytes) -> None:
        """Take the part of a SYSCALL line that describes a process which has started another."""
        if not (fields := _FIELDS.match(process)):
            return
        ppid, pid, login, session, exe = fields.groups()
        parent = _Parent(ms, int(ppid), login + b":" + session, (decoded(exe) or b"")[:MAX_PROGRAM_BYTES])
        states = self._parents.pop(int(pid), [])
        if not states or states[-1][1:] != parent[1:]:
            states = [*states[1 - MAX_STATES_OF_A_PID :], parent]
        self._parents[int(pid)] = states
        if len(self._parents) > MAX_PARENTS:
            self._parents = dict(list(self._parents.items())[MAX_PARENTS // 10 :])

    def programs_above(self, touch: FileCall) -> tuple[str, ...]:
        """The programs of the process that started this call's process, of the one above that, and so on.

        The line ends at a login. So a user's shell does not descend from whatever once started `sshd`, and a
        pid that has been used again in another session is not mistaken.
        """
        if not (self._parents and (fields := _FIELDS.match(touch.process))):
            return ()
        ms, pid, session = touch.ms, int(fields[1]), fields[3] + b":" + fields[4]
        programs = []
        for _ in range(MAX_GENERATIONS):
            states = [it for it in self._parents.get(pid, ()) if it.since_ms <= ms + SKEW_MS]
            if not states or states[-1].session != session or not states[-1].exe.startswith(b"/"):
                break
            ms, pid, _, exe = states[-1]
            programs.append(as_text(exe.decode(errors="surrogateescape")))
        return tuple(dict.fromkeys(programs))
