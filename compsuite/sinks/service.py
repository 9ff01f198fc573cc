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
from compsuite.services import Handler, Reply, Sidecar
from compsuite.sinks.backlog import errors_in
from compsuite.sinks.sender import Courier
from compsuite.sinks.transport import Answer, Transport

SCAN_SECONDS = 60
"""How long a scan goes on delivering after its pass."""
TEST_SECONDS = 120
STOP_SECONDS = 1
ANNOUNCE_SECONDS = 2
CANCEL_SECONDS = 0.5
POLL_SECONDS = 0.01


class Dispatcher(Sidecar):
    def __init__(self, writer: Writer, transports: dict[str, Transport]) -> None:
        super().__init__(writer)
        self._couriers: dict[str, Courier] = {}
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
        before, self._couriers = self._couriers, {}
        for sink in self.writer.config.sinks:
            courier = before.pop(sink.name, None) or Courier(self.writer, sink, transports[sink.name])
            courier.sink, courier.transport = sink, transports[sink.name]
            courier.pace.reset()
            self._couriers[sink.name] = courier
            if courier.transport.warning:
                self.writer.console.note("warning", sink=sink.name, advice=courier.transport.warning)
        for courier in before.values():
            courier.cancel()
            courier.finish()

    def step(self, ready: bool) -> None:
        if ready and self.writer.command == "scan":
            self._scan_end = min(self._scan_end, self.writer.clock() + SCAN_SECONDS)
        self._advance(gathers=self._scan_end == math.inf)

    def stalled(self) -> None:
        self._advance(gathers=False)

    def stop(self) -> None:
        self._work_while(lambda: self._has_work(self.writer.clock()), STOP_SECONDS)
        self._cancel()
        for courier in self._couriers.values():
            courier.finish()

    def close(self) -> None:
        # A run that ends because it cannot write has no other way left to say so.
        couriers = self._couriers.values()
        self._work_while(
            lambda: any(c.announcement and not c.pace.failures for c in couriers), ANNOUNCE_SECONDS
        )
        self._cancel()

    def _has_work(self, horizon: float) -> bool:
        return any(courier.is_working or courier.is_due_by(horizon) for courier in self._couriers.values())

    def _advance(self, gathers: bool) -> None:
        for courier in self._couriers.values():
            courier.step(gathers)

    def _work_while(self, condition: Callable[[], bool], seconds: float) -> None:
        end = self.writer.clock() + seconds
        while condition() and self.writer.clock() < end:
            self._advance(gathers=False)
            time.sleep(POLL_SECONDS)

    def _cancel(self) -> None:
        for courier in self._couriers.values():
            courier.cancel()
        end = self.writer.clock() + CANCEL_SECONDS
        for courier in self._couriers.values():
            if courier.attempt is not None:
                courier.attempt.wait(end - self.writer.clock())

    def _committed(self, commit: Commit) -> None:
        errors = errors_in(commit) if self._couriers else []
        for name, courier in self._couriers.items():
            # A new sink starts with the commit that holds its config.
            if name in self.writer.state.outbox.sinks:
                courier.committed(errors)

    def _announce(self, draft: Record) -> None:
        for courier in self._couriers.values():
            courier.announcement = audit_fields(draft, now())
            courier.pace.reset()

    def _test(self, caller: Caller, _: dict[str, Any]) -> Callable[[], Reply | None]:
        writer, couriers = self.writer, dict(self._couriers)
        reason = f"a test, asked for by {caller.fields()['who']}; nothing is wrong"
        draft = writer.recorder.draft("test-alert", writer.folder.path, reason, "scan")
        writer.recorder.add_ahead(draft)
        event, end = draft["action_id"], writer.clock() + TEST_SECONDS
        for courier in couriers.values():
            courier.awaited[event] = None
            courier.pace.reset()

        def reply() -> Reply | None:
            remaining = (courier for courier in couriers.values() if courier in self._couriers.values())
            if writer.clock() < end and not all(courier.awaited[event] for courier in remaining):
                return None
            return {"id": event, "sinks": [_result(c, c.awaited.pop(event)) for c in couriers.values()]}

        return reply


def _result(courier: Courier, answer: Answer | None) -> Reply:
    answer = answer or Answer(False, "no answer yet")
    about = {"name": courier.sink.name, "type": courier.sink.type}
    return about | {"delivered": answer.delivered, "answer": answer.text, "backlog": len(courier.backlog)}
