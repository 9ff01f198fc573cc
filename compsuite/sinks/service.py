"""The service that keeps a `SinkSender` for each sink, raises `sink-stuck`, and answers the commands."""

import math
import time
from collections.abc import Callable

from compsuite.control.callers import Caller
from compsuite.control.requests import Handler, Reply, Request, SkipDelivery
from compsuite.records.fields import Record
from compsuite.records.lines import audit_fields
from compsuite.records.record import Commit
from compsuite.records.times import DAY_SECONDS, now, seconds_of
from compsuite.services import Service, ServiceContext
from compsuite.sinks.backlog import errors_in
from compsuite.sinks.former import FormerSender
from compsuite.sinks.sender import SinkSender
from compsuite.sinks.skipping import skip_delivery
from compsuite.sinks.transport import Answer, Transport
from compsuite.tasks import next_step, wait_until

SCAN_SECONDS = 60
"""How long `compsuite scan` goes on delivering after it has scanned the roots. A command that
starts with a weaker config waits as long to report that."""
TEST_SECONDS = 120
"""How long `test-alert` waits for the sinks' answers."""
STOP_SECONDS = 1
"""How long a clean stop goes on delivering."""
LAST_STOP_SECONDS = 30
"""How long a clean stop goes on delivering if no later run will use this log folder."""
ANNOUNCE_SECONDS = 2
"""How long a run that cannot write its logs waits, before it exits, for the sinks to be told so."""
CANCEL_SECONDS = 0.5
"""How long cancelled attempts get to end."""
STUCK_SECONDS = DAY_SECONDS
POLL_SECONDS = 0.01


class SinkService(Service):
    """Passes each commit's Errors to the senders, and steps them."""

    def __init__(self, context: ServiceContext, transports: dict[str, Transport]) -> None:
        super().__init__(context)
        self.senders: dict[str, SinkSender] = {}
        self.is_last_run = False
        """Whether the next run will use another log folder, and so will not send what this one leaves."""
        self._former: dict[str, FormerSender] = {}
        self._scan_end = math.inf
        """When a `scan` stops delivering. It is set once the scan's pass has ended."""
        self.configure(transports)

    @property
    def is_busy(self) -> bool:
        time_now = self.context.clock()
        until = self._scan_end if self.context.command == "scan" else time_now
        return time_now < self._scan_end and (
            self._has_work(until, self._all_senders) or bool(self._newly_stuck())
        )

    @property
    def is_sending_reduction(self) -> bool:
        """Whether a `coverage-reduced` is on its way to a sink that has not failed in this run."""
        queues = self.context.state.sinks.queues
        owed = (self.senders[name] for name, queue in queues.items() if queue.reductions)
        return self._has_work(self.context.clock(), [*owed, *self._former.values()])

    @property
    def _all_senders(self) -> list[SinkSender | FormerSender]:
        return [*self.senders.values(), *self._former.values()]

    def handlers(self) -> dict[str, Handler]:
        return {"test-alert": self._test_alert, "skip-delivery": self._skip_delivery}

    def configure(self, transports: dict[str, Transport]) -> None:
        """Set up a sender for each sink of the config in force. One that keeps its name keeps its backlog."""
        before = dict(self.senders)
        self.senders.clear()
        for sink in self.context.config.sinks:
            sender = before.pop(sink.name, None) or SinkSender(self.context, sink, transports[sink.name])
            sender.sink, sender.transport = sink, transports[sink.name]
            sender.allow_at_once()
            self.senders[sink.name] = sender
            if sender.transport.warning:
                self.context.display.note("warning", sink=sink.name, advice=sender.transport.warning)
        for sender in before.values():
            sender.cancel()
            sender.finish()

    def step(self, ready: bool) -> None:
        if ready and self.context.command == "scan":
            self._scan_end = min(self._scan_end, self.context.clock() + SCAN_SECONDS)
        for sender in self._newly_stuck():
            self._report_stuck(sender)
        self._step_senders(wait_for_batch=self._scan_end == math.inf)

    def step_in_outage(self) -> None:
        self._step_senders(wait_for_batch=False)

    def on_commit(self, commit: Commit) -> None:
        errors = errors_in(commit) if self.senders else []
        for name, sender in self.senders.items():
            # A new sink starts with the commit that holds its config.
            if name in self.context.state.sinks.queues:
                sender.on_commit(errors)
        owed = self.context.state.sinks.former
        for name in owed.keys() - self._former.keys():
            self._former[name] = FormerSender(self.context, name, self.senders)
        self._former = {name: each for name, each in self._former.items() if name in owed or each.is_working}

    def on_uncommitted_error(self, record: Record) -> None:
        for sender in self.senders.values():
            sender.announcement = audit_fields(record, now())
            sender.allow_at_once()

    async def stop(self) -> None:
        if self.is_last_run:
            await self._deliver_backlogs()
        self._work_while(lambda: self._has_work(self.context.clock(), self._all_senders), STOP_SECONDS)
        self._cancel()
        for sender in self._all_senders:
            sender.finish()

    def close(self) -> None:
        # A run that ends because it cannot write its logs can report that only through the sinks, so wait for
        # them.
        senders = self.senders.values()
        self._work_while(
            lambda: any(each.announcement and not each.backoff.failures for each in senders), ANNOUNCE_SECONDS
        )
        self._cancel()

    async def _deliver_backlogs(self) -> None:
        """Send without pauses, until each sink has taken all that it is owed or has failed once more."""
        end = self.context.clock() + LAST_STOP_SECONDS
        for sender in self.senders.values():
            sender.sink = sender.sink.model_copy(update={"min_interval_seconds": 0})
        for each in self._all_senders:
            each.allow_at_once()
        while self.context.clock() < end and self._has_work(end, self._all_senders):
            self._step_senders(wait_for_batch=False)
            time.sleep(POLL_SECONDS)
            await next_step()

    def _has_work(self, until: float, senders: list[SinkSender | FormerSender]) -> bool:
        return any(sender.is_working or sender.is_due_by(until) for sender in senders)

    def _newly_stuck(self) -> list[SinkSender]:
        """The senders that have delivered nothing for a day, and are not reported yet.

        Only one that is paused counts, so that after days without a run each sink is tried first.
        """
        return [
            sender
            for name, queue in self.context.state.sinks.queues.items()
            if queue.waiting_since
            and not queue.stuck
            and time.time() - seconds_of(queue.waiting_since) >= STUCK_SECONDS
            if (sender := self.senders.get(name)) and sender.is_paused
        ]

    def _report_stuck(self, sender: SinkSender) -> None:
        name, failure = sender.sink.name, sender.last_failure
        queue = self.context.state.sinks.queues[name]
        advice = (
            f"It last failed with: {failure['error']}. Repair it, or if it refuses one message, run"
            f" `compsuite skip-delivery {name}`"
            if failure
            else "Lower its min_interval_seconds"
        )
        reason = f"the sink {name} has taken nothing since {queue.waiting_since}; {queue.backlog} undelivered"
        self.context.system_event("sink-stuck", f"{reason}. {advice}", sink=name)

    def _step_senders(self, wait_for_batch: bool) -> None:
        for sender in self._all_senders:
            sender.step(wait_for_batch)

    def _work_while(self, condition: Callable[[], bool], seconds: float) -> None:
        """Block, and step the senders, while the condition holds and for at most this long."""
        end = self.context.clock() + seconds
        while condition() and self.context.clock() < end:
            self._step_senders(wait_for_batch=False)
            time.sleep(POLL_SECONDS)

    def _cancel(self) -> None:
        """Cancel all attempts, and wait briefly for their threads."""
        for sender in self._all_senders:
            sender.cancel()
        end = self.context.clock() + CANCEL_SECONDS
        for sender in self._all_senders:
            if sender.attempt is not None:
                sender.attempt.wait(end - self.context.clock())

    async def _skip_delivery(self, caller: Caller, request: SkipDelivery) -> Reply:
        return await skip_delivery(self.context, self.senders, caller, request)

    async def _test_alert(self, caller: Caller, _: Request) -> Reply:
        """Raise a `test-alert`, and wait for each sink's first answer to it."""
        context, senders = self.context, list(self.senders.values())
        reason = f"a test, asked for by {caller.fields()['who']}; nothing is wrong"
        id = context.recorder.urgent_event("test-alert", context.folder.path, reason)["action_id"]
        deadline = context.clock() + TEST_SECONDS
        for sender in senders:
            sender.test_answers[id] = None
            sender.allow_at_once()

        def have_all_answered() -> bool:
            # A reload may remove a sink meanwhile.
            return all(sender.test_answers[id] for sender in senders if sender in self.senders.values())

        await wait_until(lambda: have_all_answered() or context.clock() >= deadline)
        return {"id": id, "sinks": [_test_result(sender, sender.test_answers.pop(id)) for sender in senders]}


def _test_result(sender: SinkSender, answer: Answer | None) -> Reply:
    answer = answer or Answer(False, "no answer yet")
    about = {"name": sender.sink.name, "type": sender.sink.type}
    return about | {"delivered": answer.delivered, "answer": answer.text, "backlog": len(sender.backlog)}
