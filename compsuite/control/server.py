"""The daemon's end of the control socket: one JSON line in, and one out when its records are committed."""

import contextlib
import os
import socket

import orjson

from compsuite.control.address import address
from compsuite.control.callers import peer
from compsuite.control.requests import parse_message, parse_request
from compsuite.errors import CannotWork, CompSuiteError, UsageError, describe
from compsuite.journal.writer import Writer
from compsuite.provenance.writing import chown_like_folder, discard
from compsuite.records import layout
from compsuite.records.record import MALFORMED
from compsuite.records.text import as_text
from compsuite.services import Handler, Pending, Reply, Service

MAX_REQUEST_BYTES = 256 << 10
MAX_WAITING_CONNECTIONS = 16
"""Of those whose request has not come yet. Beyond it, the oldest is closed."""
MAX_OPEN_REQUESTS = 64
MAX_BACKLOG = 1024
SOCKET_MODE = 0o600
REQUEST_SECONDS = 5
ANSWER_SECONDS = 30
REBIND_SECONDS = 5


class _Call:
    def __init__(self, connection: socket.socket, deadline: float) -> None:
        self.connection = connection
        self.deadline = deadline
        self.received = b""
        self.outcome: Reply | Pending | None = None
        self.unsent = b""

    @property
    def is_waiting(self) -> bool:
        """Whether its request has yet to come."""
        return self.outcome is None and not self.unsent


class ControlServer(Service):
    def __init__(self, writer: Writer, handlers: dict[str, Handler]) -> None:
        super().__init__(writer)
        self._handlers = handlers
        self._path = writer.folder / layout.CONTROL
        self._listener: socket.socket | None = None
        self._calls: list[_Call] = []
        self._next_bind = 0.0
        self._has_complained = False

    @property
    def is_busy(self) -> bool:
        return any(call.outcome is not None for call in self._calls)

    def step(self, ready: bool) -> None:
        now = self.writer.clock()
        if now >= self._next_bind:
            self._next_bind = now + REBIND_SECONDS
            self._bind()
        for call in list(self._calls):
            self._advance(call, now)
        for _ in range(MAX_BACKLOG):
            if (connection := self._accept()) is None:
                break
            self._calls.append(call := _Call(connection, now + REQUEST_SECONDS))
            self._advance(call, now)
            for oldest in [each for each in self._calls if each.is_waiting][:-MAX_WAITING_CONNECTIONS]:
                self._drop(oldest)

    def close(self) -> None:
        for call in self._calls:
            call.connection.close()
        if self._listener is not None:
            self._listener.close()
            self._listener = None
            with contextlib.suppress(OSError):
                discard(self._path)

    def _bind(self) -> None:
        if self._listener is not None and os.path.lexists(self._path):
            return
        self.close()
        self._calls, listener = [], socket.socket(socket.AF_UNIX)
        try:
            discard(self._path)
            # Linux gives the name this mode, so no umask lets a reader connect. Others refuse the call.
            with contextlib.suppress(OSError):
                os.fchmod(listener.fileno(), SOCKET_MODE)
            with address(self.writer.folder.path) as name:
                listener.bind(name)
            chown_like_folder(self._path)
            listener.listen(MAX_BACKLOG)
            listener.setblocking(False)
            self._listener = listener
        except OSError as error:
            listener.close()
            if not self._has_complained:
                self.writer.console.note("no control socket", path=self._path, cause=describe(error))
            self._has_complained = True

    def _accept(self) -> socket.socket | None:
        with contextlib.suppress(OSError):
            if self._listener is not None:
                connection, _ = self._listener.accept()
                connection.setblocking(False)
                return connection
        return None

    def _advance(self, call: _Call, now: float) -> None:
        if not call.unsent:
            self._serve(call, now)
        if call.unsent:
            self._send(call, now)

    def _drop(self, call: _Call) -> None:
        self._calls.remove(call)
        call.connection.close()

    def _serve(self, call: _Call, now: float) -> None:
        try:
            if call.outcome is None:
                self._read(call, now)
            reply = call.outcome() if callable(call.outcome) else call.outcome
            if reply is None:
                return
            call.outcome = reply
            if not self.writer.flush():
                return
            answer: Reply = {"reply": reply}
        except CompSuiteError as error:
            if call.outcome is not None and not callable(call.outcome):
                raise
            answer = {"error": as_text(str(error)), "exit_code": error.exit_code}
        except OSError as error:
            answer = {"error": describe(error), "exit_code": CannotWork.exit_code}
        except MALFORMED as error:
            # A fault in one handler is no reason to stop watching.
            answer = {"error": f"the request failed: {error!a:.300}", "exit_code": CannotWork.exit_code}
        call.unsent, call.deadline = orjson.dumps(answer) + b"\n", self.writer.clock() + ANSWER_SECONDS

    def _send(self, call: _Call, now: float) -> None:
        """An audit's report may be larger than the socket's buffer, and the loop waits for no reader."""
        try:
            call.unsent = call.unsent[call.connection.send(call.unsent) :]
        except BlockingIOError:
            pass
        except OSError:
            call.unsent = b""
        if not call.unsent or now > call.deadline:
            self._drop(call)

    def _read(self, call: _Call, now: float) -> None:
        has_hung_up = False
        with contextlib.suppress(BlockingIOError):
            call.received += (data := call.connection.recv(MAX_REQUEST_BYTES))
            has_hung_up = not data
        if len(call.received) > MAX_REQUEST_BYTES:
            raise UsageError("the request is larger than the limit of 256 KiB")
        if not call.received.endswith(b"\n"):
            if has_hung_up or now > call.deadline:
                raise UsageError("the request did not come")
            return
        message = parse_message(call.received)
        caller = peer(call.connection, message.sudo_user)
        if caller.uid not in (0, os.geteuid()):
            raise CannotWork("only root and the daemon's own user may do this. Use sudo.")
        request = parse_request(message.name, message.arguments)
        if sum(not each.is_waiting for each in self._calls) >= MAX_OPEN_REQUESTS:
            raise CannotWork(f"the daemon is at work on {MAX_OPEN_REQUESTS} requests. Try again later.")
        call.outcome = self._handlers[message.name](caller, request)
