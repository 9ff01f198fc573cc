"""The daemon's end of the control socket: one JSON line in, and one out when its records are committed."""

import contextlib
import os
import socket
from collections.abc import Callable

import orjson

from compsuite.daemon.control.address import address
from compsuite.daemon.control.callers import peer
from compsuite.daemon.sidecar import Handler, Reply, Sidecar
from compsuite.daemon.writer import Writer
from compsuite.errors import CannotWork, CompSuiteError, UsageError, describe
from compsuite.provenance.writing import discard, hand_to_owner
from compsuite.records import layout
from compsuite.records.text import as_text

MAX_REQUEST_BYTES = 256 << 10
MAX_CONNECTIONS = 16
REQUEST_SECONDS = 5
ANSWER_SECONDS = 30
REBIND_SECONDS = 5


class _Call:
    def __init__(self, connection: socket.socket, deadline: float) -> None:
        self.connection = connection
        self.deadline = deadline
        self.received = b""
        self.outcome: Reply | Callable[[], Reply | None] | None = None
        self.unsent = b""


class ControlServer(Sidecar):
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
        return bool(self._calls)

    def step(self, ready: bool) -> None:
        now = self.writer.clock()
        if now >= self._next_bind:
            self._next_bind = now + REBIND_SECONDS
            self._bind()
        with contextlib.suppress(OSError):
            while self._listener is not None and len(self._calls) < MAX_CONNECTIONS:
                connection, _ = self._listener.accept()
                connection.setblocking(False)
                self._calls.append(_Call(connection, now + REQUEST_SECONDS))
        for call in list(self._calls):
            if not call.unsent:
                self._serve(call, now)
            if call.unsent:
                self._send(call, now)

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
            with address(self.writer.folder.path) as name:
                listener.bind(name)
            hand_to_owner(self._path)
            listener.listen()
            listener.setblocking(False)
            self._listener = listener
        except OSError as error:
            listener.close()
            if not self._has_complained:
                self.writer.console.note("no control socket", path=self._path, cause=describe(error))
            self._has_complained = True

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
            self._calls.remove(call)
            call.connection.close()

    def _read(self, call: _Call, now: float) -> None:
        with contextlib.suppress(BlockingIOError):
            call.received += call.connection.recv(MAX_REQUEST_BYTES)
        if len(call.received) > MAX_REQUEST_BYTES:
            raise UsageError("the request is larger than the limit of 256 KiB")
        if not call.received.endswith(b"\n"):
            if now > call.deadline:
                raise UsageError("the request did not come")
            return
        try:
            request = orjson.loads(call.received)
            caller = peer(call.connection, request["sudo_user"])
            if caller.uid not in (0, os.geteuid()):
                raise CannotWork("only root and the daemon's own user may do this. Use sudo.")
            call.outcome = self._handlers[request["name"]](caller, request["arguments"])
        except (ValueError, LookupError, TypeError):
            raise UsageError(
                "the daemon does not understand this request. Restart it after an upgrade."
            ) from None
