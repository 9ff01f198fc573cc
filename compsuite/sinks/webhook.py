"""The webhook sink: an HTTP POST with the headers and the signature of Standard Webhooks."""

import base64
import contextlib
import datetime
import email.utils
import logging
import re
import socket
import ssl
import threading
import time
from functools import cached_property
from typing import Any

import standardwebhooks

from compsuite import __version__
from compsuite.config.sinks import WebhookSink
from compsuite.errors import describe
from compsuite.sinks.proxy import proxy_for
from compsuite.sinks.tls import client_context
from compsuite.sinks.transport import THREAD_NAME, Answer, Transport

MIN_SECRET_BYTES = 24

# httpx logs each URL, token and all, wherever a program that embeds us sends its log.
logging.getLogger("httpx").addFilter(lambda record: record.threadName != THREAD_NAME)


class Webhook(Transport):
    def __init__(self, sink: WebhookSink, secret: str | None, authorities: str | None = None) -> None:
        """Raises ValueError for a secret that cannot be used."""
        if secret is not None and not re.fullmatch(r"(whsec_)?[A-Za-z0-9+/]{2,}={0,2}", secret):
            raise ValueError
        self._sink = sink
        self._authorities = authorities
        key = None if secret is None else base64.b64decode(secret.removeprefix("whsec_") + "==")
        self._signer = None if key is None else standardwebhooks.Webhook(key)
        if key is not None and len(key) < MIN_SECRET_BYTES:
            self.warning = (
                f'{sink.secret_file}: the secret of sink "{sink.name}" is shorter than'
                f" {MIN_SECRET_BYTES} bytes, the least that Standard Webhooks allows."
                " Make a new one with `openssl rand -base64 32`."
            )

    @cached_property
    def _trust(self) -> ssl.SSLContext:
        """The authorities of `ca_file` or of the system, and never the library's own list."""
        if self._sink.url.lower().startswith("https:"):
            return client_context(self._authorities)
        # Loading them takes longer than a small scan, and plain HTTP has no use for them.
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def send(self, message_id: str, data: bytes, cancel: threading.Event) -> Answer:
        # Imported late: most runs have no Error to send.
        import httpx

        timeout = self._sink.timeout_seconds
        deadline, proxy = _Deadline(timeout, cancel), proxy_for(self._sink.url)
        try:
            with (
                httpx.Client(
                    timeout=timeout, follow_redirects=False, verify=self._trust, proxy=proxy, trust_env=False
                ) as client,
                client.stream(
                    "POST",
                    self._sink.url,
                    content=data,
                    headers=self._headers(message_id, data),
                    extensions={"trace": deadline.trace},
                ) as response,
            ):
                note = " (redirects are not followed)" if response.is_redirect else ""
                wait = _retry_after(response.headers.get("retry-after", ""))
                return Answer(response.is_success, f"HTTP {response.status_code}{note}", wait)
        except httpx.HTTPError as error:
            if isinstance(error, httpx.TimeoutException) or deadline.has_passed:
                return Answer(False, f"no answer within {timeout:g} seconds")
            return Answer(False, _cause(error))

    def _headers(self, message_id: str, data: bytes) -> dict[str, str]:
        now = datetime.datetime.now(datetime.UTC)
        headers = {
            "content-type": "application/json",
            "user-agent": f"compsuite/{__version__}",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
        }
        if self._signer is not None:
            headers["webhook-signature"] = self._signer.sign(message_id, now, data.decode())
        return headers


class _Deadline:
    """httpx limits each read, not their sum, so an answer that trickles in is cut off from outside."""

    def __init__(self, seconds: float, cancel: threading.Event) -> None:
        self.has_passed = False
        self._end = time.monotonic() + seconds
        self._cancel = cancel

    def trace(self, step: str, info: dict[str, Any]) -> None:
        if step.endswith("connect_tcp.complete"):
            # A duplicate, since TLS takes the original's descriptor over.
            connection = info["return_value"].get_extra_info("socket").dup()
            threading.Thread(target=self._cut_off, args=(connection,), daemon=True).start()

    def _cut_off(self, connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError):
            self.has_passed = not self._cancel.wait(self._end - time.monotonic())
            connection.shutdown(socket.SHUT_RDWR)


def _retry_after(header: str) -> float:
    if header.isascii() and header.isdigit():
        return float(header)
    try:
        date = email.utils.parsedate_to_datetime(header)
        return date.replace(tzinfo=date.tzinfo or datetime.UTC).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0


def _cause(error: BaseException) -> str:
    """The system's words if there are any. The library's own may quote the URL or the answer."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, OSError):
            return describe(cause)
        cause = cause.__cause__ or cause.__context__
    return f"no valid HTTP answer ({type(error).__name__})"
