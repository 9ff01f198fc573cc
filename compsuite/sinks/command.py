"""The command sink, which runs a program with the message on its standard input."""

import threading

from compsuite.config.sinks import CommandSink
from compsuite.programs import run_program
from compsuite.sinks.transport import Answer, Message, Transport


class CommandTransport(Transport):
    """Passes each message as one line of JSON. Exit code 0 counts as delivered."""

    def __init__(self, sink: CommandSink) -> None:
        self._sink = sink

    def encode(self, message: Message) -> bytes:
        return message.json() + b"\n"

    def send(self, message_id: str, data: bytes, cancel: threading.Event) -> Answer:
        problem = run_program(self._sink.argv, data, self._sink.timeout_seconds, cancel, self.user)
        return Answer(problem is None, problem or "exit code 0")
