"""Parses auditd's log, in its RAW and its ENRICHED format. The log is untrusted, and may hold any bytes.

A call is a SYSCALL line and then a PATH line for each name that it used, all with the same id. The lines of
different calls may interleave. The lines with a command's arguments are never looked at: they hold secrets.
"""

import os
import re
import socket
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, Protocol

from compsuite.attribution.calls import Effect, FileId, Touch
from compsuite.attribution.syscalls import effect_of, has_fork_key, has_our_key

# The longest real line has a path of 4,096 bytes in hex.
MAX_LINE_BYTES = 16 << 10
MAX_UNFINISHED_CALLS = 256
MAX_PATHS_OF_A_CALL = 32
MAX_NAME_BYTES = 1024

_HEAD = re.compile(
    rb"(?:node=(\S{1,255}) )?"
    rb"type=(SYSCALL|PATH|PROCTITLE|EOE|CONFIG_CHANGE|DAEMON_(?:START|END|ABORT|RESUME))"
    rb" msg=audit\(((\d{1,12})\.(\d{3}):\d{1,20})\): ?"
)
_SYSCALL = re.compile(
    rb"arch=(\w+) syscall=(\d+)(?: per=\w+)? success=(yes|no) exit=\S+"
    rb" a0=\w+ a1=([0-9a-f]{1,16}) a2=([0-9a-f]{1,16}) a3=\w+ items=(\d{1,9})(?= )"
)
_PATH = re.compile(
    rb'item=\d+ name=("[^" ]*"|\S+)(?: inode=(\d{1,20}) dev=([0-9a-fA-F]{1,3}:[0-9a-fA-F]{1,5}) )?'
    rb"[^\x1d]*?\b(?:name|obj)type=([A-Z]+)"
)


class CallReceiver(Protocol):
    """Takes what the parser finds."""

    def add(self, touch: Touch) -> None: ...

    def note_gap(self, ms: int) -> None:
        """Calls may be missing from the log at this time."""


class _LoggedPath(NamedTuple):
    """One PATH line. `role` is its `nametype`: PARENT, CREATE, DELETE or NORMAL."""

    role: bytes
    file: FileId
    name: bytes | None


class _UnfinishedCall:
    """A call of which PATH lines are still to come."""

    __slots__ = ("audit_id", "effect", "has_failed", "missing", "ms", "paths", "process")

    def __init__(self, audit_id: bytes, ms: int, missing: int, process: bytes, effect: Effect | None) -> None:
        self.audit_id = audit_id
        self.ms = ms
        self.missing = missing
        self.process = process
        self.effect = effect
        self.has_failed = False
        self.paths: list[_LoggedPath] = []


class AuditParser:
    """Takes the log's bytes in pieces of any size, and tells `receiver` what each successful call did."""

    def __init__(
        self, receiver: CallReceiver, on_fork: Callable[[int, bytes], None] = lambda *_: None
    ) -> None:
        """`on_fork` is given the time and the process of each call that starts another process."""
        self._on_fork = on_fork
        self.latest_ms = 0
        """The time of the last call that was read."""
        self.has_seen_our_key = False
        self._receiver = receiver
        self._partial_line = b""
        self._unfinished: dict[bytes, _UnfinishedCall] = {}
        self._nodes = _NodeFilter()

    def feed(self, data: bytes) -> None:
        *lines, rest = (self._partial_line + data).split(b"\n")
        self._partial_line = rest[: MAX_LINE_BYTES + 1]
        for line in lines:
            if (head := _HEAD.match(line)) and len(line) <= MAX_LINE_BYTES:
                self._take_line(line, head)

    def end_file(self) -> None:
        """Drop a last line that was never finished, so that it does not run into the next file's first."""
        self._partial_line = b""

    def has_unfinished_call(self, first_ms: int, last_ms: int) -> bool:
        """Whether a call of that time has yet to say which files it changed."""
        calls = self._unfinished.values()
        return bool(calls) and any(first_ms <= it.ms <= last_ms and not it.has_failed for it in calls)

    def _take_line(self, line: bytes, head: re.Match[bytes]) -> None:
        node, kind, audit_id, seconds, fraction = head.groups()
        if node is not None and not self._nodes.is_local(node):
            return
        if kind == b"PATH":
            self._take_path(line, head.end(), audit_id, self._unfinished.get(audit_id))
        elif kind == b"SYSCALL":
            self._take_syscall(line, head.end(), audit_id, int(seconds + fraction))
        elif kind in (b"PROCTITLE", b"EOE"):
            # These end a call's lines.
            if audit_id in self._unfinished:
                self._finish(audit_id)
        elif kind != b"CONFIG_CHANGE" or has_our_key(line) or b" audit_enabled=" in line:
            self._receiver.note_gap(int(seconds + fraction))

    def _take_syscall(self, line: bytes, start: int, audit_id: bytes, ms: int) -> None:
        self.latest_ms = ms
        if not (fields := _SYSCALL.match(line, start)):
            return
        arch, number, success, a1, a2, items = fields.groups()
        process = line[fields.end() :]
        if not (count := int(items)):
            if has_fork_key(process):
                self._on_fork(ms, process)
            return
        self.has_seen_our_key = self.has_seen_our_key or has_our_key(process)
        if audit_id in self._unfinished:
            self._finish(audit_id)
        elif len(self._unfinished) >= MAX_UNFINISHED_CALLS:
            self._finish(next(iter(self._unfinished)))
        call = _UnfinishedCall(audit_id, ms, count, process, effect_of(arch, number, a1, a2, process))
        call.has_failed = success == b"no"
        self._unfinished[audit_id] = call

    def _take_path(self, line: bytes, start: int, audit_id: bytes, call: _UnfinishedCall | None) -> None:
        if not (fields := _PATH.match(line, start)):
            return
        name, inode, device, role = fields.groups()
        path = None
        if inode is not None:
            last_name = None if role == b"PARENT" else _last_name(name)
            path = _LoggedPath(role, (_device_number(device), int(inode)), last_name)
        if call is not None:
            call.missing -= 1
            if path is not None:
                call.paths.append(path)
            if not call.missing or len(call.paths) >= MAX_PATHS_OF_A_CALL:
                self._finish(audit_id)
        elif path is not None and role != b"PARENT":
            # Its SYSCALL line is lost or damaged, so some process that cannot be named may have changed it.
            ms = int(audit_id.partition(b":")[0].replace(b".", b""))
            self._receiver.add(Touch(audit_id, ms, b"", Effect.UNKNOWN, path.file, path.name))

    def _finish(self, audit_id: bytes) -> None:
        call = self._unfinished.pop(audit_id)
        if call.has_failed:
            return
        if call.missing:
            self._receiver.note_gap(call.ms)
        for touch in _touches_of(call):
            self._receiver.add(touch)


def _touches_of(call: _UnfinishedCall) -> list[Touch]:
    """What a call did, with the names that it removed before those that it added."""
    audit_id, ms, process = call.audit_id, call.ms, call.process
    folders: tuple[FileId, ...] = ()
    named, removed, added = [], [], []
    for role, file, name in call.paths:
        if role == b"PARENT":
            folders += () if file in folders else (file,)
        elif role == b"CREATE":
            added.append(Touch(audit_id, ms, process, Effect.CREATE, file, name))
        elif role == b"DELETE":
            removed.append(Touch(audit_id, ms, process, Effect.UNLINK, file, name))
        else:
            named.append(Touch(audit_id, ms, process, call.effect or Effect.UNKNOWN, file, name))
    if not (added or removed):
        for touch in named if call.effect is Effect.CREATE else ():
            touch.name = None  # With O_TMPFILE, the line has the new file's inode and its folder's name.
        return named if call.effect else []
    for touch in added:
        for earlier in named + removed:
            if earlier.file == touch.file and earlier in removed:
                touch.effect, touch.source, earlier.effect = Effect.RENAME_TO, earlier, Effect.RENAME_FROM
            elif earlier.file == touch.file:
                touch.effect, touch.source = Effect.LINK, earlier
    touches = removed + added
    for touch in touches:
        touch.folders = folders[:2]
    return touches


def decoded(value: bytes) -> bytes | None:
    """Decode a field that is quoted, or in hex because of an unusual byte. None for `(null)` and the like."""
    if value.startswith(b'"'):
        return value[1:-1] if len(value) > 1 and value.endswith(b'"') else None
    try:
        return bytes.fromhex(value.decode())
    except ValueError:
        return None


def _last_name(value: bytes) -> bytes | None:
    return (decoded(value) or b"").rstrip(b"/").rpartition(b"/")[2][:MAX_NAME_BYTES] or None


@lru_cache(maxsize=256)
def _device_number(text: bytes) -> int:
    major, minor = text.split(b":")
    return os.makedev(int(major, 16), int(minor, 16))


class _NodeFilter:
    """Tells this host's lines from those that other hosts have sent to its log, whose inodes are not ours.

    auditd's `name_format` allows any name. So while the log has only one, that is taken to be this host's.
    """

    def __init__(self) -> None:
        self._host = os.fsencode(socket.gethostname()).partition(b".")[0].lower()
        self._only_node: bytes | None = None

    def is_local(self, node: bytes) -> bool:
        if self._only_node in (None, node):
            self._only_node = node
            return True
        self._only_node = b""
        return node.partition(b".")[0].lower() == self._host
