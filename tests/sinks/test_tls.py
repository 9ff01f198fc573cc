"""`ca_file` for each type of sink that has it, and syslog over TLS."""

import hashlib
import json
import ssl
from pathlib import Path

import pytest
from typer.testing import CliRunner

from compsuite.cli import app
from compsuite.config.sinks import syslog_endpoint
from tests.support.waiting import wait_for


def syslog_over_tls(tls, sends_close_notify=False):
    """Return a `talk` function for `stream_servers` that reads syslog messages."""

    def talk(connection):
        with tls.wrap_socket(connection, server_side=True) as secured, secured.makefile("rb") as stream:
            data = stream.read()
            if sends_close_notify:
                secured.unwrap()
            return data

    return talk


def smtp_over_tls(tls):
    """Return a `talk` function for `stream_servers` that accepts one mail."""

    def talk(connection):
        with tls.wrap_socket(connection, server_side=True) as secured, secured.makefile("rb") as stream:
            secured.sendall(b"220 ready\r\n")
            mail = b""
            while (command := stream.readline().upper()) not in (b"QUIT\r\n", b""):
                if command == b"DATA\r\n":
                    secured.sendall(b"354 go on\r\n")
                    mail = b"".join(iter(stream.readline, b".\r\n"))
                secured.sendall(b"250 ok\r\n")
            secured.sendall(b"221 bye\r\n")
            return mail

    return talk


@pytest.fixture
def sinks(site, webhook_servers, stream_servers, authority):
    """A function that makes a sink of the given kind, whose server has its certificate from `authority`."""

    def make(kind, ca_file, host="127.0.0.1"):
        keys = {"name": kind, "ca_file": ca_file}
        if kind == "syslog":
            port, _ = stream_servers(syslog_over_tls(authority.server))
            return keys | {"type": "syslog", "address": f"tls://{host}:{port}"}
        if kind == "mail":
            port, _ = stream_servers(smtp_over_tls(authority.server))
            url = f"mailtos://{host}:{port}?mode=ssl&from=a@example.org&to=b@example.org"
        else:
            url = f"https://{host}:{webhook_servers(authority.server).server_port}"
        if kind == "webhook":
            return keys | {"type": "webhook", "url": url}
        (site.config.parent / f"{kind}.urls").write_text(url.replace("https:", "jsons:"))
        return keys | {"type": "apprise", "url_file": f"{kind}.urls"}

    return make


def run_test_alert(site, *sinks):
    """Configure these sinks, and return the result of `test-alert` for each."""
    site.configure(sinks=list(sinks))
    done = CliRunner().invoke(app, ["test-alert", "--json"], catch_exceptions=False)
    return json.loads(done.stdout)["sinks"]


KINDS = ["webhook", "syslog", "chat", "mail"]


def test_a_ca_from_plain_openssl_is_trusted_and_its_read_is_recorded(site, sinks, authority):
    data = "# Größe GmbH\n".encode() + Path(authority.file).read_bytes()
    (site.config.parent / "ca.pem").write_bytes(data)
    answers = run_test_alert(site, *(sinks(kind, "ca.pem") for kind in KINDS))
    assert [sink["name"] for sink in answers if sink["delivered"]] == KINDS, answers
    reads = site.ledger(verb="READ", target=site.config.parent / "ca.pem", detail="ca")
    assert [read["sha256"] for read in reads] == [hashlib.sha256(data).hexdigest()] * len(KINDS)
    assert CliRunner().invoke(app, ["verify"]).exit_code == 0


def test_with_a_ca_file_no_other_authority_is_trusted(site, sinks, authority, other_authority, monkeypatch):
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.setenv(name, authority.file)
    answers = run_test_alert(site, *(sinks(kind, other_authority.file) for kind in KINDS))
    assert [sink["delivered"] for sink in answers] == [False] * len(KINDS)
    assert all("certificate verify failed" in sink["answer"] for sink in answers[:2])


def test_the_servers_name_is_checked(site, sinks, authority):
    answers = run_test_alert(site, *(sinks(kind, authority.file, "localhost") for kind in KINDS[:2]))
    assert ["Hostname mismatch" in sink["answer"] for sink in answers] == [True, True]


@pytest.mark.parametrize("sends_close_notify", [False, True])
def test_syslog_over_tls_counts_octets(site, stream_servers, authority, monkeypatch, sends_close_notify):
    port, heard = stream_servers(syslog_over_tls(authority.server, sends_close_notify))
    sink = {"name": "siem", "type": "syslog", "address": f"tls://127.0.0.1:{port}", "ca_file": authority.file}
    assert run_test_alert(site, sink)[0]["answer"] == "sent: syslog gives no receipt"
    length, _, message = wait_for(lambda: heard)[0].partition(b" ")
    assert int(length) == len(message) and message.startswith(b"<27>1 ")
    assert json.loads(message.split(b" ", 7)[7])["data"]["events"] == site.events(severity="Error")


def test_a_syslog_server_that_wants_a_client_certificate_fails(site, stream_servers, authority, monkeypatch):
    monkeypatch.setattr("compsuite.sinks.syslog.REFUSAL_SECONDS", 30)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*(Path(authority.file).with_name(f"server.{end}") for end in ("pem", "key")))
    tls.verify_mode = ssl.CERT_REQUIRED
    port, _ = stream_servers(syslog_over_tls(tls))
    sink = {"name": "siem", "type": "syslog", "address": f"tls://127.0.0.1:{port}", "ca_file": authority.file}
    assert not run_test_alert(site, sink)[0]["delivered"]


def test_tls_has_its_own_default_port():
    assert [syslog_endpoint(f"{scheme}://host")[2] for scheme in ("tls", "tcp")] == [6514, 514]
