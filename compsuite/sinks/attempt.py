"""One try at sending one message, in a thread of its own."""

import hashlib
import threading

from compsuite.records.record import Record, new_record
from compsuite.records.severity import Severity
from compsuite.records.text import as_text
from compsuite.sinks.transport import THREAD_NAME, Answer, Message, Transport
from compsuite.state.sinks import SINK_PREFIX

INTERRUPTED = Answer(False, "stopped before its end")


class Attempt:
    def __init__(self, sink: str, transport: Transport, message: Message, detail: str) -> None:
        self.ids = message.ids
        self.detail = detail
        self.answer: Answer | None = None
        self._sink = sink
        self._message_id = message.id
        self._data = transport.encode(message)
        self._cancel = threading.Event()
        self._thread = threading.Thread(target=self._send, args=(transport,), name=THREAD_NAME, daemon=True)
        self._thread.start()

    def cancel(self) -> None:
        self._cancel.set()

    def wait(self, seconds: float) -> None:
        self._thread.join(seconds)

    def record(self, answer: Answer) -> Record:
        digest, target = hashlib.sha256(self._data).hexdigest(), SINK_PREFIX + self._sink
        record = new_record("WRITE", target, self.detail, Severity.ERROR.value, digest, len(self._data))
        record |= {"ids": self.ids, "message_id": self._message_id}
        record["answer" if answer.delivered else "error"] = as_text(answer.text)
        if answer is INTERRUPTED:
            record["interrupted"] = True
        return record

    def _send(self, transport: Transport) -> None:
        try:
            answer = transport.send(self._message_id, self._data, self._cancel)
        except Exception as error:
            # Its text is not shown: it could hold a URL.
            answer = Answer(False, f"it could not be sent ({type(error).__name__})")
        self.answer = INTERRUPTED if self._cancel.is_set() and not answer.delivered else answer
        self._cancel.set()
