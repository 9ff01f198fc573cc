"""The sidecar that keeps a courier for each sink, and answers `test-alert`."""

import math
import time
from collections.abc import Callable
from typing import Any

from compsuite.control.callers import Caller
from compsuite.journal.writer import Writer
from compsuite.records.lines import audit_fields
from compsuite.records.record import Commit, Record
from compsuite.records.times import now
from compsuite.services import Handler, Reply, Service
from compsuite.sinks.backlog import errors_in
from compsuite.sinks.sender import SinkSender
from compsuite.sinks.transport import Answer, Transport

SCAN_SECONDS = 60
"""How long a scan goes on delivering after its pass."""
TEST_SECONDS = 120
STOP_SECONDS = 1
ANNOUNCE_SECONDS = 2
CANCEL_SECONDS = 0.5
POLL_SECONDS = 0.01


class SinkService(Service):
    def __init__(self, writer: Writer, transports: dict[str, Transport]) -> None:
        super().__init__(writer)
        self._senders: dict[str, SinkSender] = {}
        self._scan_end = math.inf
        self.configure(transports)
        writer.journal.listeners.append(self._committed)
        writer.recorder.announcers.append(self._announce)

    @property
    def is_busy(self) -> bool:
        time_now = self.writer.clock()
        horizon = self._scan_end if self.writer.command == "scan" else time_now
        return time_now < self._scan_end and self._has_work(horizon)

    def handlers(self) -> dict[str, Handler]:
        return {"test-alert": self._test}

    def configure(self, transports: dict[str, Transport]) -> None:
        """For the sinks of the config in force. One that keeps its name keeps its backlog."""
        before, self._senders = self._senders, {}
        for sink in self.writer.config.sinks:
            sender = before.pop(sink.name, None) or SinkSender(self.writer, sink, transports[sink.name])
            sender.sink, sender.transport = sink, transports[sink.name]
            sender.backoff.reset()
            self._senders[sink.name] = sender
            if sender.transport.warning:
                self.writer.console.note("warning", sink=sink.name, advice=sender.transport.warning)
        for sender in before.values():
            sender.cancel()
            sender.finish()

    def step(self, ready: bool) -> None:
        if ready and self.writer.command == "scan":
            self._scan_end = min(self._scan_end, self.writer.clock() + SCAN_SECONDS)
        self._advance(gathers=self._scan_end == math.inf)

    def stalled(self) -> None:
        self._advance(gathers=False)

    def stop(self) -> None:
        self._work_while(lambda: self._has_work(self.writer.clock()), STOP_SECONDS)
        self._cancel()
        for sender in self._senders.values():
            sender.finish()

    def close(self) -> None:
        # A run that ends because it cannot write has no other way left to say so.
        senders = self._senders.values()
        self._work_while(
            lambda: any(c.announcement and not c.backoff.failures for c in senders), ANNOUNCE_SECONDS
        )
        self._cancel()

    def _has_work(self, horizon: float) -> bool:
        return any(sender.is_working or sender.is_due_by(horizon) for sender in self._senders.values())

    def _advance(self, gathers: bool) -> None:
        for sender in self._senders.values():
            sender.step(gathers)

    def _work_while(self, condition: Callable[[], bool], seconds: float) -> None:
        end = self.writer.clock() + seconds
        while condition() and self.writer.clock() < end:
            self._advance(gathers=False)
            time.sleep(POLL_SECONDS)

    def _cancel(self) -> None:
        for sender in self._senders.values():
            sender.cancel()
        end = self.writer.clock() + CANCEL_SECONDS
        for sender in self._senders.values():
            if sender.attempt is not None:
                sender.attempt.wait(end - self.writer.clock())

    def _committed(self, commit: Commit) -> None:
        errors = errors_in(commit) if self._senders else []
        for name, sender in self._senders.items():
            # A new sink starts with the commit that holds its config.
            if name in self.writer.state.sinks.queues:
                sender.committed(errors)

    def _announce(self, draft: Record) -> None:
        for sender in self._senders.values():
            sender.announcement = audit_fields(draft, now())
            sender.backoff.reset()

    def _test(self, caller: Caller, _: dict[str, Any]) -> Callable[[], Reply | None]:
        writer, senders = self.writer, dict(self._senders)
        reason = f"a test, asked for by {caller.fields()['who']}; nothing is wrong"
        draft = writer.recorder.draft("test-alert", writer.folder.path, reason, "scan")
        writer.recorder.add_ahead(draft)
        event, end = draft["action_id"], writer.clock() + TEST_SECONDS
        for sender in senders.values():
            sender.awaited[event] = None
            sender.backoff.reset()

        def reply() -> Reply | None:
            remaining = (sender for sender in senders.values() if sender in self._senders.values())
            if writer.clock() < end and not all(sender.awaited[event] for sender in remaining):
                return None
            return {"id": event, "sinks": [_result(c, c.awaited.pop(event)) for c in senders.values()]}

        return reply


def _result(sender: SinkSender, answer: Answer | None) -> Reply:
    answer = answer or Answer(False, "no answer yet")
    about = {"name": sender.sink.name, "type": sender.sink.type}
    return about | {"delivered": answer.delivered, "answer": answer.text, "backlog": len(sender.backlog)}
