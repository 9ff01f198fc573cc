"""The Apprise sink."""

import json
from urllib.parse import unquote

import pytest

from compsuite.sinks.apprise import escape_markup


def configure_sink(site, *urls):
    (site.config.parent / "chat.urls").write_text("# The team's channel\n\n" + "\n".join(urls))
    site.configure(sinks=[{"name": "chat", "type": "apprise", "url_file": "chat.urls"}])


def test_each_service_gets_every_error_within_its_limit_on_length(site, webhook_servers):
    plain_json, mattermost = webhook_servers(), webhook_servers()
    configure_sink(
        site,
        f"json://127.0.0.1:{plain_json.server_port}",
        f"mmost://127.0.0.1:{mattermost.server_port}/TOKEN",
    )
    for number in range(25):
        site.write(f"@channel <!here> *{number}*.sh")
    site.scan()
    (request,) = plain_json.requests
    message = json.loads(request.body)
    assert message["title"].startswith("CompSuite: 25 Errors on ") and message["type"] == "failure"
    assert "/%40channel %3C%21here%3E %2A7%2A.sh" in message["message"]
    parts = [json.loads(request.body)["text"] for request in mattermost.requests]
    assert len(parts) > 1 and not set("@<*") & set("".join(parts))
    for event in site.events(severity="Error"):
        assert f"finding={event['finding']} id={event['id']}" in message["message"]
        assert event["id"] in message["message"] and event["id"] in "".join(parts).replace("\\", "")


@pytest.mark.parametrize(
    ("scheme", "cause"),
    [
        ("json", "a service did not take the message"),
        ("odd", "Apprise does not understand a URL in url_file"),
    ],
)
def test_a_failure_is_named_without_its_url(site, webhook_servers, scheme, cause):
    server = webhook_servers()
    server.answer = 500
    site.write("run.sh")
    configure_sink(site, f"{scheme}://127.0.0.1:{server.server_port}/TOKEN")
    site.scan()
    assert site.ledger(target="sink:chat")[0]["error"] == cause
    assert "TOKEN" not in str(site.ledger())


def test_a_redirect_is_a_failure_and_is_not_followed(site, webhook_servers):
    first, second = webhook_servers(), webhook_servers()
    first.answer, first.answer_headers = 307, {"location": second.url}
    site.write("run.sh")
    configure_sink(site, f"json://127.0.0.1:{first.server_port}")
    site.scan()
    assert first.requests and not second.requests and site.events(rule="sink-failing")


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("/srv/voice_logs/größe 2-a.sh", "/srv/voice_logs/größe 2-a.sh"),
        ("<at>Ann</at> @all #ops", "%3Cat%3EAnn%3C/at%3E %40all %23ops"),
        ("[a](http://b) WWW.c.d", "%5Ba%5D(http%3A//b) WWW%2Ec.d"),
        ("_a_ __b__ `c` ~d~ :e:", "%5Fa%5F %5F%5Fb%5F%5F %60c%60 %7Ed%7E %3Ae%3A"),
        ('"\n\u202e&amp;%41', "%22%0A%E2%80%AE%26amp;%2541"),
    ],
)
def test_a_name_cannot_be_markup_and_can_be_recovered(name, shown):
    assert escape_markup(name) == shown and unquote(shown) == name
