"""The Apprise sink: mail, chat and paging services.

Apprise runs in a process of its own. Its threads cannot be stopped, and its log quotes URLs and answers.
"""

import re
import sys
import threading
from typing import TYPE_CHECKING

import orjson

from compsuite.programs import python_command, run_program
from compsuite.sinks.transport import Answer, Message, Transport

if TYPE_CHECKING:
    from compsuite.config.sinks import AppriseSink

_BAD_URL, _NOT_TAKEN = 10, 11
_PROBLEMS = {
    f"exit code {_BAD_URL}": "Apprise does not understand a URL in url_file",
    f"exit code {_NOT_TAKEN}": "a service did not take the message",
}
# Services differ in their markup, so only what means nothing in any of them is let through.
_ACTIVE = re.compile(r"[^\w /.,;:()-]|(?<![^\W_])_|_(?![^\W_])|:(?! )|(?<=www)\.", re.IGNORECASE)


def plain(text: str) -> str:
    """The text with `%XX` for each byte that could make markup, a link or a mention."""
    return _ACTIVE.sub(lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), text)


class Apprise(Transport):
    def __init__(self, sink: "AppriseSink", urls: list[str], authorities: str | None) -> None:
        self._timeout = sink.timeout_seconds
        self._urls = urls
        self._authorities = authorities

    def encode(self, message: Message) -> bytes:
        """A title, and a line for each event."""
        count = len(message.events)
        lines = [f"CompSuite: {count} Error{'s' * (count > 1)} on {plain(message.host)}"]
        for event in message.events:
            names = f'"{plain(event["path"])}" "{plain(event["reason"])}"'
            lines.append(f"{event['ts']} {plain(event['rule'])} {event['event']} {names} id={event['id']}")
        return "\n".join(lines).encode()

    def send(self, message_id: str, data: bytes, cancel: threading.Event) -> Answer:
        job = orjson.dumps([self._urls, self._authorities, *data.decode().split("\n", 1)])
        problem = run_program(python_command(__name__), job, self._timeout, cancel)
        return Answer(False, _PROBLEMS.get(problem, problem)) if problem else Answer(True, "taken")


def serve() -> None:
    import apprise

    from compsuite.sinks.tls import trust_only

    urls, authorities, title, body = orjson.loads(sys.stdin.buffer.read())
    if authorities is not None:
        trust_only(authorities)
    # A redirect can turn the POST into a GET, whose success would pass for a delivery.
    services, asset = apprise.Apprise(), apprise.AppriseAsset(http_redirects=False)
    for url in urls:
        if (service := apprise.Apprise.instantiate(url, asset)) is None:
            sys.exit(_BAD_URL)
        # Left as it is, a message over a service's limit would be refused at every attempt.
        if service.overflow_mode == apprise.OverflowMode.UPSTREAM:
            service.overflow_mode = apprise.OverflowMode.SPLIT
        services.add(service)
    taken = services.notify(body, title, apprise.NotifyType.FAILURE, apprise.NotifyFormat.TEXT)
    sys.exit(0 if taken else _NOT_TAKEN)
