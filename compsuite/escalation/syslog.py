"""The syslog sink: one RFC 5424 message an event, over TCP, UDP or a local socket."""

import contextlib
import re
import socket
import threading
from typing import Any

from compsuite.config.sinks import SyslogSink, syslog_endpoint
from compsuite.errors import describe
from compsuite.escalation.transport import Answer, Message, Transport

PRIORITY = 3 * 8 + 3  # daemon.err
# Just under the default limit of rsyslog, which may take the rest of a longer one for another message.
MAX_MESSAGE_BYTES = 8000
REFUSAL_SECONDS = 0.05


class Syslog(Transport):
    def __init__(self, sink: SyslogSink) -> None:
        self._address = sink.address
        self._timeout = sink.timeout_seconds

    def encode(self, message: Message) -> bytes:
        host = re.sub(r"[^!-~]", "_", message.host)[:255] or "-"
        lines = []
        for event in message.events:
            header = f"<{PRIORITY}>1 {event['ts']} {host} compsuite - escalation - "
            line = header.encode() + message._replace(events=[event]).json()
            lines.append(line[:MAX_MESSAGE_BYTES].decode(errors="ignore").encode() + b"\n")
        return b"".join(lines)

    def send(self, message_id: str, data: bytes, cancel: threading.Event) -> Answer:
        lines = data.split(b"\n")[:-1]
        try:
            if self._address.startswith("/"):
                self._send_datagrams(socket.AF_UNIX, self._address, lines)
                return Answer(True, "taken by the socket")
            scheme, host, port = syslog_endpoint(self._address)
            return (self._send_tcp if scheme == "tcp" else self._send_udp)(host, port, lines)
        except TimeoutError:
            return Answer(False, f"no answer within {self._timeout:g} seconds")
        except OSError as error:
            return Answer(False, describe(error))

    def _send_tcp(self, host: str, port: int, lines: list[bytes]) -> Answer:
        """With the octet counting of RFC 6587."""
        with socket.create_connection((host, port), self._timeout) as connection:
            connection.sendall(b"".join(b"%d %b" % (len(line), line) for line in lines))
            # Syslog has no receipt, but a server closes its end only after it has read up to ours.
            connection.shutdown(socket.SHUT_WR)
            if connection.recv(1):
                return Answer(False, "it answered, so it is not a plain syslog server")
        return Answer(True, "read by the server")

    def _send_udp(self, host: str, port: int, lines: list[bytes]) -> Answer:
        failure = OSError("the host has no address")
        for family, _, _, _, address in socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM):
            try:
                self._send_datagrams(family, address, lines)
                return Answer(True, "sent; UDP gives no receipt")
            except OSError as error:
                failure = error
        raise failure

    def _send_datagrams(self, family: int, address: Any, lines: list[bytes]) -> None:
        with socket.socket(family, socket.SOCK_DGRAM) as connection:
            connection.settimeout(self._timeout)
            connection.connect(address)
            for line in lines:
                connection.send(line)
            # A closed port shows only as the error of a later call.
            connection.settimeout(REFUSAL_SECONDS)
            with contextlib.suppress(TimeoutError):
                connection.recv(1)
