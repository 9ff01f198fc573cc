"""Fixtures for the tests of sinks: servers on loopback, and certificate authorities."""

import contextlib
import http.server
import json
import os
import socketserver
import ssl
import subprocess
import threading
from typing import NamedTuple

import pytest

from compsuite.sinks import sender


class Request(NamedTuple):
    """A request that a `WebhookServer` received, and the answer that it gave."""

    path: str
    headers: dict
    body: bytes
    answer: object

    @property
    def events(self):
        return json.loads(self.body)["data"]["events"]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = self.rfile.read(int(self.headers["content-length"]))
        if len(body) < int(self.headers["content-length"]):
            return  # The attempt was cancelled.
        answer = server.script.pop(0) if server.script else server.answer
        server.requests.append(
            Request(self.path, {k.lower(): v for k, v in self.headers.items()}, body, answer)
        )
        with contextlib.suppress(OSError):
            if answer == "hang":
                server.closing.wait()
            elif answer == "trickle":
                self.wfile.write(b"HTTP/1.1 200 OK\r\nx: ")
                while not server.closing.wait(0.02):
                    self.wfile.write(b"x")
            elif answer == "echo":
                self.wfile.write(self.path.encode() + b"\r\n\r\n")
            else:
                self.send_response(answer, self.path)
                for name, value in server.answer_headers.items():
                    self.send_header(name, value)
                self.end_headers()

    def log_message(self, *_):
        pass


class WebhookServer(http.server.ThreadingHTTPServer):
    """An HTTP server that records its requests. It gives the answers in `script`, and after those `answer`.

    An answer is a status code, "hang" (no reply), "trickle" (an endless header) or "echo" (invalid HTTP that
    repeats the path).
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.answer, self.answer_headers, self.requests = [], 200, {}, []
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/hook"

    def sink(self, **keys):
        """Return the config of a sink that posts to this server."""
        return {"name": "pager", "type": "webhook", "url": self.url} | keys

    def accepted_events(self):
        return [event for request in self.requests if request.answer == 200 for event in request.events]


@pytest.fixture
def webhook_servers():
    """A function that starts a `WebhookServer`, with TLS if it is given a context."""
    with contextlib.ExitStack() as stack:

        def start(tls=None):
            server = stack.enter_context(WebhookServer())
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
                server.url = server.url.replace("http:", "https:")
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            stack.callback(server.shutdown)
            stack.callback(server.closing.set)
            return server

        yield start


@pytest.fixture
def stream_servers():
    """A function that starts a TCP server. It returns the port, and a list of what `talk` returned per
    client."""
    with contextlib.ExitStack() as stack:

        def start(talk=lambda connection: connection.makefile("rb").read()):
            results = []

            def handle(connection, *_):
                with contextlib.suppress(OSError):
                    results.append(talk(connection))

            server = stack.enter_context(socketserver.TCPServer(("127.0.0.1", 0), handle))
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            stack.callback(server.shutdown)
            return server.server_address[1], results

        yield start


class Authority:
    """A CA made by plain `openssl req -x509`, and the TLS context of a server that it certifies for
    127.0.0.1."""

    def __init__(self, folder):
        key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        (folder / "names").write_text("subjectAltName=IP:127.0.0.1")
        for command in (
            f"req -x509 {key} -subj /CN={folder.name} -keyout ca.key -out ca.pem",
            f"req {key} -subj /CN=server -keyout server.key -out server.csr",
            "x509 -req -in server.csr -CA ca.pem -CAkey ca.key -set_serial 1 -extfile names -out server.pem",
        ):
            subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
        self.file = str(folder / "ca.pem")
        self.server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.server.load_cert_chain(folder / "server.pem", folder / "server.key")


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="session")
def other_authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("other-authority"))


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def hook(site, webhook_servers):
    """A `WebhookServer` that is the site's only sink, named `pager`."""
    server = webhook_servers()
    site.configure(sinks=[server.sink()])
    return server


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(sender, "MAX_RETRY_SECONDS", 0.05)
