"""The webhook sink, which sends an HTTP POST with the headers and the signature of Standard Webhooks."""

import base64
import contextlib
import datetime
import email.utils
import ipaddress
import logging
import re
import socket
import ssl
import threading
import time
import urllib.request
from functools import cached_property
from typing import Any
from urllib.parse import SplitResult, urlsplit

import standardwebhooks

from compsuite.config.sinks import WebhookSink
from compsuite.errors import describe
from compsuite.sinks.tls import client_context
from compsuite.sinks.transport import THREAD_NAME, Answer, Transport
from compsuite.version import __version__

MIN_SECRET_BYTES = 24

# httpx logs each URL, with any token in it. That must not reach the log of a program that embeds CompSuite.
logging.getLogger("httpx").addFilter(lambda record: record.threadName != THREAD_NAME)
_DEFAULT_PORTS = {"http": 80, "https": 443}


class WebhookTransport(Transport):
    """Posts each message to the sink's URL, and signs it if the sink has a secret."""

    def __init__(self, sink: WebhookSink, secret: str | None, ca_pem: str | None = None) -> None:
        """Raise ValueError if the secret is malformed."""
        if secret is not None and not re.fullmatch(r"(whsec_)?[A-Za-z0-9+/]{2,}={0,2}", secret):
            raise ValueError
        self._sink = sink
        self._ca_pem = ca_pem
        key = None if secret is None else base64.b64decode(secret.removeprefix("whsec_") + "==")
        self._signer = None if key is None else standardwebhooks.Webhook(key)
        if key is not None and len(key) < MIN_SECRET_BYTES:
            self.warning = (
                f'{sink.secret_file}: the secret of sink "{sink.name}" is shorter than'
                f" {MIN_SECRET_BYTES} bytes, the least that Standard Webhooks allows."
                " Make a new one with `openssl rand -base64 32`."
            )

    @cached_property
    def _tls_context(self) -> ssl.SSLContext:
        """The context that trusts the sink's `ca_file` or the system's certificates, and never httpx's
        own."""
        if self._sink.url.lower().startswith("https:"):
            return client_context(self._ca_pem)
        # Loading certificates takes longer than a small scan, and plain HTTP does not need them.
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def send(self, message_id: str, data: bytes, cancel: threading.Event) -> Answer:
        # httpx is imported only now, since most runs have no Error to send.
        import httpx

        timeout = self._sink.timeout_seconds
        deadline, proxy = _Deadline(timeout, cancel), proxy_for(self._sink.url)
        try:
            with (
                httpx.Client(
                    timeout=timeout,
                    follow_redirects=False,
                    verify=self._tls_context,
                    proxy=proxy,
                    trust_env=False,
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
                wait = _parse_retry_after(response.headers.get("retry-after", ""))
                return Answer(response.is_success, f"HTTP {response.status_code}{note}", wait)
        except httpx.HTTPError as error:
            if isinstance(error, httpx.TimeoutException) or deadline.has_passed:
                return Answer(False, f"no answer within {timeout:g} seconds")
            return Answer(False, _describe_cause(error))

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
    """Shuts down a request's connection when its time is up, or when it is cancelled.

    httpx limits the time of each read but not their sum, so a response that trickles in would never end.
    """

    def __init__(self, seconds: float, cancel: threading.Event) -> None:
        self.has_passed = False
        self._end = time.monotonic() + seconds
        self._cancel = cancel

    def trace(self, step: str, info: dict[str, Any]) -> None:
        """Start the timer thread once httpx reports that it has connected."""
        if step.endswith("connect_tcp.complete"):
            # The socket is duplicated, since TLS takes over the original's descriptor.
            connection = info["return_value"].get_extra_info("socket").dup()
            threading.Thread(target=self._cut_off, args=(connection,), daemon=True).start()

    def _cut_off(self, connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError):
            self.has_passed = not self._cancel.wait(self._end - time.monotonic())
            connection.shutdown(socket.SHUT_RDWR)


def _parse_retry_after(header: str) -> float:
    """Return the seconds to wait that a Retry-After header asks for, or 0 if it is malformed."""
    if header.isascii() and header.isdigit():
        return float(header)
    try:
        date = email.utils.parsedate_to_datetime(header)
        return date.replace(tzinfo=date.tzinfo or datetime.UTC).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0


def _describe_cause(error: BaseException) -> str:
    """Describe a failure by the OSError behind it, if any. httpx's own text may quote the URL or the
    response."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, OSError):
            return describe(cause)
        cause = cause.__cause__ or cause.__context__
    return f"no valid HTTP answer ({type(error).__name__})"


def proxy_for(url: str) -> str | None:
    """Return the proxy that the environment names for a URL, or None for a direct connection.

    This is not left to httpx. It reads `NO_PROXY` as URL patterns, and fails every request if one entry, such
    as `fd00::/8`, is not a valid pattern.
    """
    target, proxies = urlsplit(url), urllib.request.getproxies()
    proxy = proxies.get(target.scheme) or proxies.get("all")
    if not proxy or any(
        _is_exempt(entry, target) for entry in proxies.get("no", "").replace(",", " ").split()
    ):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_exempt(entry: str, target: SplitResult) -> bool:
    """Whether an entry of `NO_PROXY` matches the target. A malformed entry matches nothing."""
    host = (target.hostname or "").rstrip(".")
    if _is_in_network(host, entry):
        return True
    try:
        listed = urlsplit(entry if "://" in entry else f"all://{entry}")
        if listed.port not in (None, target.port or _DEFAULT_PORTS[target.scheme]):
            return False
    except ValueError:
        return False
    name = (listed.hostname or "").rstrip(".")
    if not name or listed.scheme not in ("all", target.scheme):
        return False
    if listed.hostname == "*" or _is_in_network(host, name):
        return True
    return host == name or host.endswith("." + name.lstrip("*."))


def _is_in_network(host: str, network: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(network, strict=False)
    return False
