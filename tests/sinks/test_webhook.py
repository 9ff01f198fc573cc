"""The webhook sink: signatures, retries, timeouts, and keeping secrets out of the logs."""

import base64
import email.utils
import hashlib
import logging
import socket
import ssl
import subprocess
import threading
import time

import pytest
from standardwebhooks import Webhook as Verifier
from typer.testing import CliRunner

from compsuite.cli import app
from compsuite.config.sinks import WebhookSink
from compsuite.sinks.sender import MAX_RETRY_SECONDS, MIN_RETRY_SECONDS
from compsuite.sinks.webhook import WebhookTransport
from compsuite.timers import Backoff

SECRET = "whsec_" + base64.b64encode(b"a secret of 24 bytes....").decode()


def send(url, **keys):
    sink = WebhookSink(name="pager", type="webhook", url=url, **keys)
    cancel = threading.Event()
    try:
        return WebhookTransport(sink, None).send("msg_1", b"{}", cancel)
    finally:
        cancel.set()


def test_an_error_arrives_signed_as_its_audit_line_and_a_warning_does_not(site, hook):
    (site.config.parent / "pager.secret").write_text(SECRET + "\n")
    site.configure(sinks=[hook.sink(secret_file="pager.secret")])
    site.write("odd\r\nx-evil: 1\udced.sh")
    site.write("empty.txt", "")
    site.scan()
    (request,) = hook.requests
    (event,) = site.events(severity="Error")
    assert Verifier(SECRET).verify(request.body, request.headers) == {
        "type": "compsuite.escalation",
        "timestamp": event["ts"],
        "data": {"host": socket.gethostname(), "events": [event]},
    }
    assert "evil" not in str(request.headers)
    (write,) = site.ledger(verb="WRITE", target="sink:pager")
    assert (write["ids"], write["message_id"]) == ([event["id"]], request.headers["webhook-id"])
    assert (write["sha256"], write["bytes"]) == (hashlib.sha256(request.body).hexdigest(), len(request.body))
    assert len(site.ledger(verb="READ", target=site.config.parent / "pager.secret")) == 1


def test_a_message_is_retried_after_a_500_and_a_hang_until_it_is_accepted(
    site, hook, webhook_servers, quick_retries
):
    other = webhook_servers()
    site.configure(sinks=[hook.sink(timeout_seconds=0.3), other.sink(name="other")])
    hook.script, hook.answer = [500], "hang"
    daemon = site.start()
    queue = daemon.daemon.writer.state.sinks.queues["pager"]
    site.write("first.sh")
    daemon.until(lambda: len(hook.requests) > 1)
    site.write("second.sh")
    daemon.until(lambda: len(other.accepted_events()) == 2)
    assert (queue.backlog, queue.failing) == (2, True)
    hook.answer = 200
    daemon.until(lambda: queue.backlog == 0)
    assert not queue.failing
    assert hook.accepted_events() == other.accepted_events() == site.events(severity="Error")
    assert len({(request.headers["webhook-id"], request.body) for request in hook.requests[:-1]}) == 1
    assert len(site.ledger(target="sink:pager")) == len(hook.requests)
    assert [event["sink"] for event in site.events(rule="sink-failing")] == ["pager"]

    hook.script = [503]
    site.write("third.sh")
    daemon.until(lambda: len(hook.accepted_events()) == 3)
    assert len(site.events(rule="sink-failing")) == 2


def test_a_redirect_is_a_failure_and_is_not_followed(webhook_servers):
    first, second = webhook_servers(), webhook_servers()
    first.answer, first.answer_headers = 307, {"location": second.url}
    assert send(first.url)[:2] == (False, "HTTP 307 (redirects are not followed)")
    assert not second.requests


@pytest.mark.parametrize("answer", ["hang", "trickle"])
def test_the_timeout_covers_the_whole_answer(webhook_servers, answer):
    server = webhook_servers()
    server.answer = answer
    assert send(server.url, timeout_seconds=0.3)[:2] == (False, "no answer within 0.3 seconds")


def test_https_trusts_only_the_systems_authorities(webhook_servers, tmp_path, monkeypatch):
    key, cert = tmp_path / "key.pem", tmp_path / "cert.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    server = webhook_servers(tls)
    assert "certificate verify failed" in send(server.url).text
    monkeypatch.setenv("SSL_CERT_FILE", str(cert))
    assert send(server.url).delivered


def test_retry_after_is_read_as_seconds_or_as_a_date(webhook_servers):
    server = webhook_servers()
    server.answer = 429
    date = email.utils.formatdate(time.time() + 900, usegmt=True)
    for header, seconds in [("120", 120), (date, 900), ("soon", 0), ("²", 0)]:
        server.answer_headers = {"retry-after": header}
        assert send(server.url).retry_after == pytest.approx(seconds, rel=0.1)


def test_a_retry_after_date_without_a_zone_is_utc(webhook_servers, monkeypatch):
    server = webhook_servers()
    server.answer = 429
    server.answer_headers = {"retry-after": time.asctime(time.gmtime(time.time() + 900))}
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        answer = send(server.url)
    time.tzset()
    assert answer.retry_after == pytest.approx(900, rel=0.1)


def test_retry_after_holds_the_next_attempt_back(site, hook, webhook_servers, quick_retries):
    other = webhook_servers()
    hook.answer, hook.answer_headers, other.answer = 429, {"retry-after": "600"}, 429
    site.configure(sinks=[hook.sink(), other.sink(name="other")])
    site.write("run.sh")
    site.start().until(lambda: hook.requests and len(other.requests) > 4)
    assert len(hook.requests) == 1


def test_the_back_off_grows_from_a_second_to_five_minutes_with_jitter():
    backoff, pauses = Backoff(lambda: 0, MIN_RETRY_SECONDS, MAX_RETRY_SECONDS), []
    for _ in range(2000):
        backoff.failed()
        pauses.append(backoff.due_at)
    assert 1 <= pauses[0] <= 2 and pauses[:8] == sorted(pauses[:8])
    assert all(150 <= pause <= 300 for pause in pauses[8:]) and len(set(pauses)) > 1000


def test_a_retry_after_header_pauses_a_sink_for_an_hour_at_most(site, hook):
    hook.answer, hook.answer_headers = 429, {"Retry-After": "999999"}
    site.configure(sinks=[hook.sink()])
    site.write("run.sh")
    daemon = site.start()
    (sender,) = daemon.daemon.session.sinks.senders.values()
    daemon.until(lambda: sender.backoff.failures)
    assert 3000 < sender.backoff.due_at - daemon.daemon.writer.clock() <= 3600


def test_no_secret_reaches_a_log_or_a_screen(site, hook, caplog, capfd, quick_retries):
    caplog.set_level(logging.DEBUG, "httpx")
    (site.config.parent / "pager.secret").write_text(SECRET)
    url = hook.url.replace("//", "//TOKEN:TOKEN@") + "/TOKEN?key=TOKEN"
    script = {"name": "script", "type": "command", "argv": ["sh", "-c", "echo TOKEN; echo TOKEN >&2; exit 1"]}
    site.configure(sinks=[hook.sink(url=url, secret_file="pager.secret"), script])
    hook.script = [500, "echo"]
    site.write("run.sh")
    daemon = site.start()
    daemon.until(lambda: len(site.ledger(target="sink:pager")) == 3 and site.ledger(target="sink:script"))
    daemon.stop()
    shown = CliRunner().invoke(app, ["config"]).stdout
    assert [request.path for request in hook.requests] == ["/hook/TOKEN?key=TOKEN"] * 3
    assert hook.requests[0].headers["authorization"].startswith("Basic ")
    assert f"127.0.0.1:{hook.server_port}/(hidden)" in shown
    texts = [caplog.text, shown, *capfd.readouterr(), *daemon.console.alerts]
    texts += [path.read_text() for path in site.logs.rglob("*") if path.is_file()]
    assert not [text for text in texts if "TOKEN" in text or SECRET[6:] in text]


def test_the_ledger_has_no_plain_hash_of_a_file_with_a_password(site, hook):
    urls = site.config.parent / "chat.urls"
    urls.write_text(f"json://user:1234@127.0.0.1:{hook.server_port}")
    chat = {"name": "chat", "type": "apprise", "url_file": urls.name}
    site.configure(sinks=[chat, hook.sink(url=hook.url.replace("//", "//user:1234@"))])
    plain = {hashlib.sha256(path.read_bytes()).hexdigest() for path in (urls, site.config)}
    daemon = site.start()
    daemon.reload()
    urls.write_text(urls.read_text().replace("1234", "4321"))
    site.write("run.sh")
    daemon.settle()
    daemon.reload()
    daemon.stop()
    site.cli("drain", code=None)
    assert any("claimed_by" in read for read in site.ledger(target=site.config))
    assert not plain & {record["sha256"] for record in site.ledger()}
    first, again, changed, *_ = (read["sha256"] for read in site.ledger(target=urls, keyed=True))
    assert first == again != changed
    site.cli("verify")


@pytest.mark.parametrize("url", ["http://user:1234@127.0.0.1:9/", "http://127.0.0.1:9/?password=1234"])
def test_a_refused_config_with_a_password_has_no_plain_hash_either(site, url):
    daemon = site.start()
    site.configure(sinks=[{"name": "pager", "type": "webhook", "url": url, "timeout_secs": 3}])
    daemon.reload()
    daemon.stop()
    assert site.news() == ["config-invalid"]
    assert site.ledger(target=site.config, verb="READ")[-1]["keyed"]
    assert hashlib.sha256(site.config.read_bytes()).hexdigest() not in str(site.ledger())
