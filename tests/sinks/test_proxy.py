"""How sinks follow the proxy variables of the environment."""

import threading

import pytest

from compsuite.config.sinks import WebhookSink
from compsuite.sinks.webhook import WebhookTransport, proxy_for

ODD = "fd00::/8,[::1],[fe80::1%eth0]:80,::,<local>,a:b:c,[,*.,10.*,größe.example,://,x/y,,"


@pytest.mark.parametrize(
    ("listed", "is_direct"),
    [
        ("", False),
        (ODD, False),
        (f"{ODD} 127.0.0.1", True),
        ("fd00::/8,*", True),
        ("127.0.0.0/8", True),
        ("127.0.0.1:{port}", True),
        ("127.0.0.1:1", False),
        ("http://127.0.0.1", True),
        ("https://127.0.0.1", False),
    ],
)
def test_a_webhook_arrives_whatever_no_proxy_holds(webhook_servers, monkeypatch, listed, is_direct):
    server, proxy = webhook_servers(), webhook_servers()
    monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{proxy.server_port}")
    monkeypatch.setenv("NO_PROXY", listed.format(port=server.server_port))
    cancel = threading.Event()
    answer = WebhookTransport(WebhookSink(**server.sink()), None).send("msg_1", b"{}", cancel)
    cancel.set()
    assert answer.delivered
    assert (len(server.requests), len(proxy.requests)) == (is_direct, not is_direct)


@pytest.mark.parametrize(
    ("entry", "direct", "proxied"),
    [
        ("fd00::/8", "[fd12::1]", "[fe00::1]"),
        ("::1", "[0::1]:8443", "[::2]"),
        ("[::1]", "[::1]", "[::2]"),
        ("[::1]:443", "[::1]", "[::1]:8443"),
        ("10.1.0.0/16", "10.1.2.3", "10.2.0.0"),
        ("Example.org", "a.example.org.", "badexample.org"),
        ("example.org:8443", "example.org:8443", "example.org"),
        (".example.org", "a.example.org", "example.org"),
        ("*.example.org", "a.example.org", "example.org"),
    ],
)
def test_each_form_of_no_proxy_entry_exempts_its_own_hosts(monkeypatch, entry, direct, proxied):
    monkeypatch.setenv("ALL_PROXY", "socks4://127.0.0.1:2")
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", f"{ODD.partition('::,')[2]}, {entry}")
    assert [proxy_for(f"https://{host}/hook") for host in (direct, proxied)] == [None, "http://127.0.0.1:1"]


def test_apprise_delivers_despite_an_unusual_no_proxy(site, webhook_servers, monkeypatch):
    monkeypatch.setenv("NO_PROXY", ODD)
    server = webhook_servers()
    (site.config.parent / "chat.urls").write_text(f"json://127.0.0.1:{server.server_port}")
    site.configure(sinks=[{"name": "chat", "type": "apprise", "url_file": "chat.urls"}])
    site.write("run.sh")
    site.scan()
    assert len(server.requests) == 1
