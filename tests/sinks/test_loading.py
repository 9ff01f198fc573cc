"""Loading the sinks of a config: what is refused, what gets a warning, and that no secret is shown."""

import base64
import sys

import pytest
from typer.testing import CliRunner

import compsuite
from compsuite.cli import app
from compsuite.errors import UsageError

HOOK = {"name": "pager", "type": "webhook", "url": "http://127.0.0.1:1/TOKEN"}
CHAT = {"name": "chat", "type": "apprise", "url_file": "secret"}


def refusal(site):
    with pytest.raises(UsageError) as raised:
        site.scan()
    assert "TOKEN" not in str(raised.value) and not site.ledger()
    return str(raised.value)


@pytest.mark.parametrize(
    ("sinks", "words"),
    [
        ("TOKEN", "must start with a [[sinks]] line"),
        ([{"type": "webhook"}], "sink number 1 needs a name"),
        ([HOOK, HOOK], "two sinks are named 'pager'"),
        ([HOOK | {"name": "a b"}], "name: must be 1 to 64 letters"),
        ([HOOK | {"type": "mail"}], "must be one of webhook, command, syslog, apprise; found 'mail'"),
        ([{"name": "pager", "type": "Webhook"}], 'sink "pager": url: is missing'),
        ([HOOK | {"secret": "TOKEN"}], "secret: unknown key; the nearest known one is secret_file"),
        ([HOOK | {"url": "ftp://host/TOKEN"}], "url: must be a URL"),
        ([HOOK | {"url": "https://user:TOKEN/x@host"}], "url: must be a URL"),
        ([HOOK | {"url": "https://[TOKEN]/"}], "url: must be a URL"),
        ([HOOK | {"url": "https://host/TOKEN\r\nx:y"}], "url: must be a URL"),
        ([HOOK | {"timeout_seconds": 0}], "timeout_seconds: must be greater than 0"),
        ([HOOK | {"secret_file": "whsec_TOKENTOKENTOKENTOKEN"}], "put the secret itself in that file"),
        ([HOOK | {"secret_file": "../logs/secret"}], "is inside the log folder"),
        ([HOOK | {"secret_file": "missing"}], 'cannot read the secret of sink "pager": No such file'),
        ([CHAT | {"url_file": "slack://TOKEN"}], "put the secret itself in that file"),
        ([{"name": "a", "type": "command", "argv": "page TOKEN"}], "argv: must be a list"),
        ([{"name": "a", "type": "command", "argv": []}], "argv: must not be empty"),
        ([{"name": "a", "type": "command", "argv": ["page", 1]}], "argv: must be a string"),
        ([{"name": "a", "type": "command", "argv": ["page --key TOKEN"]}], "there is no shell"),
        ([{"name": "a", "type": "syslog", "address": "tcp://TOKEN@host"}], 'must be "tcp://HOST:PORT"'),
        ([{"name": "a", "type": "syslog", "ca_file": "ca.pem"}], "ca_file: needs a tls:// address"),
        ([HOOK | {"ca_file": "ca.pem"}], "ca_file: needs an https:// url"),
        ([CHAT | {"ca_file": "missing"}], 'cannot read the ca_file of sink "chat": No such file'),
        ([CHAT | {"ca_file": "seal.pub"}], "must hold certificates in PEM form"),
        ([CHAT | {"ca_file": "/dev/null"}], 'the ca_file of sink "chat"'),
    ],
)
def test_a_bad_sink_is_refused_without_its_secrets(site, sinks, words):
    site.configure(sinks=sinks)
    assert words in refusal(site)


@pytest.mark.parametrize("content", ["", "whsec_", "whsec_TOKEN", "TOKEN !"])
@pytest.mark.parametrize("sink", [HOOK | {"secret_file": "secret"}, CHAT], ids=["webhook", "apprise"])
def test_a_bad_secret_is_refused(site, sink, content):
    (site.config.parent / "secret").write_text(content)
    site.configure(sinks=[sink])
    assert refusal(site).startswith(f"{site.config.parent}/secret: ")


def test_the_config_command_warns_of_each_sink_that_would_not_work(site):
    (site.config.parent / "secret").write_text("json://127.0.0.1:1/TOKEN")
    (site.config.parent / "secret").chmod(0o600)
    commands = [{"name": name, "type": "command", "argv": [name]} for name in ("true", "no-such-program")]
    site.configure(sinks=[HOOK | {"secret_file": "missing"}, CHAT, *commands])
    done = CliRunner().invoke(app, ["config"])
    secret, program = done.stderr.splitlines()
    assert 'cannot read the secret of sink "pager"' in secret and 'sink "no-such-program"' in program
    assert done.exit_code == 0 and "TOKEN" not in done.output


@pytest.mark.parametrize(("size", "warnings"), [(1, 1), (23, 1), (24, 0)])
def test_a_secret_under_24_bytes_works_with_a_warning(site, hook, size, warnings):
    secret = base64.b64encode(b"s" * size).decode().rstrip("=")
    (site.config.parent / "secret").write_text(f"whsec_{secret}")
    site.configure(sinks=[hook.sink(secret_file="secret")])
    done = CliRunner().invoke(app, ["config"])
    assert done.exit_code == 0 and done.stderr.count("shorter than 24 bytes") == warnings
    site.write("run.sh")
    daemon = site.start()
    daemon.until(hook.accepted_events)
    assert daemon.console.notes.count("warning") == warnings


def test_apprise_names_its_extra_when_it_is_missing(site, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    site.configure(sinks=[CHAT])
    assert "compsuite[apprise]" in refusal(site)


def test_the_effective_config_is_complete_valid_and_free_of_secrets(site):
    site.configure(sinks=[HOOK, CHAT, {"name": "a", "type": "command", "argv": ["page", "TOKEN"]}])
    config = compsuite.load_config()
    sinks = config.effective()["sinks"]
    assert sinks[0] == HOOK | {
        "url": "http://127.0.0.1:1/(hidden)",
        "timeout_seconds": 10,
        "min_interval_seconds": 0,
    }
    assert "TOKEN" not in f"{sinks} {config!r}"
    site.configure(sinks=sinks)
    assert compsuite.load_config().effective() == config.effective()
