"""The Apprise sink, which reaches mail, chat and paging services.

Apprise runs in a subprocess, since its threads cannot be stopped, and its log quotes URLs and responses.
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

# The exit codes of the subprocess.
_BAD_URL, _NOT_ACCEPTED = 10, 11
_PROBLEMS = {
    f"exit code {_BAD_URL}": "Apprise does not understand a URL in url_file",
    f"exit code {_NOT_ACCEPTED}": "a service did not take the message",
}
# Services differ in their markup, so only characters that are plain text in all of them stay unescaped.
_MAY_BE_MARKUP = re.compile(r"[^\w /.,;:()-]|(?<![^\W_])_|_(?![^\W_])|:(?! )|(?<=www)\.", re.IGNORECASE)


def escape_markup(text: str) -> str:
    """Return the text with `%XX` for each byte that could form markup, a link or a mention."""
    return _MAY_BE_MARKUP.sub(lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), text)


class AppriseTransport(Transport):
    """Sends each message to all URLs of the sink's `url_file`, through a new subprocess."""

    def __init__(self, sink: "AppriseSink", urls: list[str], ca_pem: str | None) -> None:
        self._timeout = sink.timeout_seconds
        self._urls = urls
        self._ca_pem = ca_pem

    def encode(self, message: Message) -> bytes:
        """Format the message as plain text: a title line, and then one line for each event."""
        count = len(message.events)
        lines = [f"CompSuite: {count} Error{'s' * (count > 1)} on {escape_markup(message.host)}"]
        for event in message.events:
            names = f'"{escape_markup(event["path"])}" "{escape_markup(event["reason"])}"'
            finding = f"finding={escape_markup(event['finding'])} " if "finding" in event else ""
            what = f"{escape_markup(event['rule'])} {event['event']} {names}"
            lines.append(f"{event['ts']} {what} {finding}id={event['id']}")
        return "\n".join(lines).encode()

    def send(self, message_id: str, data: bytes, cancel: threading.Event) -> Answer:
        job = orjson.dumps([self._urls, self._ca_pem, *data.decode().split("\n", 1)])
        problem = run_program(python_command(__name__), job, self._timeout, cancel, self.user)
        return Answer(False, _PROBLEMS.get(problem, problem)) if problem else Answer(True, "taken")


def serve() -> None:
    """Run in the subprocess: read one message from standard input, send it, and exit with the result."""
    import apprise

    from compsuite.sinks.tls import replace_trusted_certificates

    urls, ca_pem, title, body = orjson.loads(sys.stdin.buffer.read())
    if ca_pem is not None:
        replace_trusted_certificates(ca_pem)
    # A redirect can turn the POST into a GET, whose success would look like a delivery.
    services, asset = apprise.Apprise(), apprise.AppriseAsset(http_redirects=False)
    for url in urls:
        if (service := apprise.Apprise.instantiate(url, asset)) is None:
            sys.exit(_BAD_URL)
        # Split a message that is over a service's limit, or it would be refused at every attempt.
        if service.overflow_mode == apprise.OverflowMode.UPSTREAM:
            service.overflow_mode = apprise.OverflowMode.SPLIT
        services.add(service)
    is_accepted = services.notify(body, title, apprise.NotifyType.FAILURE, apprise.NotifyFormat.TEXT)
    sys.exit(0 if is_accepted else _NOT_ACCEPTED)
