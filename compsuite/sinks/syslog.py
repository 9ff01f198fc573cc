"""The syslog sink, which sends one syslog message for each event, over TLS, TCP, UDP or a local socket."""

import contextlib
import os
import re
import socket
import ssl
import threading
import time
from typing import Any

from compsuite.config.sinks import SyslogSink, syslog_endpoint
from compsuite.errors import describe
from compsuite.records.times import seconds_of
from compsuite.sinks.tls import client_context
from compsuite.sinks.transport import Answer, Message, Transport

PRIORITY = 3 * 8 + 3  # daemon.err
# This is just under rsyslog's default limit. It may read the rest of a longer message as a second message.
MAX_MESSAGE_BYTES = 8000
REFUSAL_SECONDS = 0.05
"""How long to wait for a sign that the server refuses the connection."""
# Even a clean close does not prove delivery: a proxy with no server behind it closes cleanly too.
SENT = Answer(True, "sent: syslog gives no receipt")


class SyslogTransport(Transport):
    """Opens a new connection to the sink's address for each batch of events."""

    def __init__(self, sink: SyslogSink, ca_pem: str | None) -> None:
        self._address = sink.address
        self._is_local = sink.address.startswith("/")
        self._timeout = sink.timeout_seconds
        self._ca_pem = ca_pem
        if self._is_local and not os.path.exists(sink.address):
            self.warning = (
                f'{sink.address}: there is no socket for sink "{sink.name}". Start the syslog daemon, or set'
                " address. macOS has no such socket; use a command sink with `logger` there."
            )

    def encode(self, message: Message) -> bytes:
        lines = []
        for event in message.events:
            line = self._header(event["ts"], message.host).encode() + message._replace(events=[event]).json()
            lines.append(line[:MAX_MESSAGE_BYTES].decode(errors="ignore").encode() + b"\n")
        return b"".join(lines)

    def _header(self, ts: str, host: str) -> str:
        """Return an RFC 5424 header, or for a local socket that of syslog(3), the only one that journald
        parses."""
        if self._is_local:
            # Unlike strftime, ctime names the month in English whatever the locale.
            return f"<{PRIORITY}>{time.ctime(seconds_of(ts))[4:19]} compsuite: "
        host = re.sub(r"[^!-~]", "_", host)[:255] or "-"
        return f"<{PRIORITY}>1 {ts} {host} compsuite - escalation - "

    def send(self, message_id: str, data: bytes, cancel: threading.Event) -> Answer:
        lines = data.split(b"\n")[:-1]
        try:
            if self._is_local:
                self._send_datagrams(socket.AF_UNIX, self._address, lines)
                return SENT
            scheme, host, port = syslog_endpoint(self._address)
            senders = {"tls": self._send_tls, "tcp": self._send_tcp, "udp": self._send_udp}
            return senders[scheme](host, port, lines)
        except TimeoutError:
            return Answer(False, f"no answer within {self._timeout:g} seconds")
        except OSError as error:
            return Answer(False, describe(error))

    def _send_tls(self, host: str, port: int, lines: list[bytes]) -> Answer:
        context = client_context(self._ca_pem)
        with (
            socket.create_connection((host, port), self._timeout) as plain,
            context.wrap_socket(plain, server_hostname=host) as connection,
        ):
            # Under TLS 1.3 a server refuses a client only after the handshake.
            connection.settimeout(REFUSAL_SECONDS)
            with contextlib.suppress(TimeoutError):
                connection.recv(1)
                return Answer(False, "it answered or hung up before the message; it may want a certificate")
            connection.settimeout(self._timeout)
            connection.sendall(_with_length_prefixes(lines))
            # With GnuTLS, rsyslog closes without sending TLS's close_notify.
            with contextlib.suppress(ssl.SSLEOFError):
                connection.unwrap()
        return SENT

    def _send_tcp(self, host: str, port: int, lines: list[bytes]) -> Answer:
        with socket.create_connection((host, port), self._timeout) as connection:
            connection.sendall(_with_length_prefixes(lines))
            # A server that closes with our bytes unread resets the connection, which shows only now.
            connection.shutdown(socket.SHUT_WR)
            if connection.recv(1):
                return Answer(False, "it answered, so it is not a plain syslog server")
        return SENT

    def _send_udp(self, host: str, port: int, lines: list[bytes]) -> Answer:
        failure = OSError("the host has no address")
        for family, _, _, _, address in socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM):
            try:
                self._send_datagrams(family, address, lines)
                return SENT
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


def _with_length_prefixes(lines: list[bytes]) -> bytes:
    """Frame the messages for a stream, by the octet counting of RFC 6587 and RFC 5425."""
    return b"".join(b"%d %b" % (len(line), line) for line in lines)
