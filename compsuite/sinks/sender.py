"""One sink's deliveries: one attempt at a time, each of them recorded."""

import itertools
import math
import socket

from compsuite.config.sinks import Sink
from compsuite.errors import describe
from compsuite.records.events import Event
from compsuite.records.record import Record, new_record
from compsuite.records.text import as_text
from compsuite.services import ServiceContext
from compsuite.sinks.attempt import INTERRUPTED, Attempt
from compsuite.sinks.backlog import Backlog, PendingError
from compsuite.sinks.transport import MAX_EVENTS, Answer, Message, Transport, fitting
from compsuite.state.sinks import SINK_PREFIX, SinkQueue
from compsuite.timers import Backoff

MIN_RETRY_SECONDS = 2
MAX_RETRY_SECONDS = 300
# One mistaken Retry-After header must not silence a pager for good.
MAX_RETRY_AFTER_SECONDS = 3600
# A message that is not full waits so long after the one before, which keeps a burst's messages few.
BATCH_SECONDS = 0.5


class SinkSender:
    """Sends a sink's backlog in order. A message is tried until the sink takes it."""

    def __init__(self, context: ServiceContext, sink: Sink, transport: Transport) -> None:
        queue = context.state.sinks.queues.get(sink.name, SinkQueue())
        self.sink = sink
        self.transport = transport
        self.backlog = Backlog(context.folder.path, context.trusted_keys, queue.backlog, queue.next)
        self.backoff = Backoff(context.clock, MIN_RETRY_SECONDS, MAX_RETRY_SECONDS)
        self.attempt: Attempt | None = None
        self.announcement: Event | None = None
        """An Error that cannot be committed yet. It is sent ahead of the backlog."""
        self.test_answers: dict[str, Answer | None] = {}
        """By the id of a `test-alert`: the answer that delivered it, or the first failure that held it up."""
        self._context = context
        self._last_attempt_ended = -math.inf
        self._retry_size = queue.retry_size
        self._is_reported = queue.reported
        self._announced: dict[str, Record] = {}
        """The WRITE records of delivered announcements. Each is added when its Error's turn comes."""

    @property
    def is_working(self) -> bool:
        return self.attempt is not None or self.backlog.job is not None

    def is_due_by(self, time: float) -> bool:
        """Whether an attempt will begin by then, other than a retry."""
        has_errors = bool(self.backlog) or self.announcement is not None
        due = self._last_attempt_ended + self.sink.min_interval_seconds
        return has_errors and not self.backoff.failures and due <= time

    def allow_at_once(self) -> None:
        """Let the next attempt begin without any pause."""
        self.backoff.reset()
        self._last_attempt_ended = -math.inf

    def on_commit(self, errors: list[PendingError]) -> None:
        self.announcement = None
        self.backlog.add(errors)

    def step(self, batches: bool) -> None:
        """Record what has ended, and begin the next attempt if it is due.

        With `batches`, a message that is not full may wait a moment for more Errors.
        """
        self._collect_results()
        if self.attempt is not None:
            return
        held = self.backlog.held
        while held and (record := self._announced.pop(held[0].event["id"], None)):
            self._record_delivery(record)
        if not self._may_send(batches):
            return
        if self.announcement is not None:
            self._send([self.announcement], "announcement")
        elif held:
            events = (error.event for error in itertools.islice(held, self._retry_size or MAX_EVENTS))
            self._send(list(itertools.takewhile(lambda e: e["id"] not in self._announced, events)), "message")
        elif self.backlog and self.backlog.job is None:
            try:
                self.backlog.read_on(self._context.state.position.commit)
            except OSError as error:
                self._cannot_read(describe(error))

    def cancel(self) -> None:
        if self.attempt is not None:
            self.attempt.cancel()
        if self.backlog.job is not None:
            self.backlog.job.kill()
            self.backlog.job = None

    def finish(self) -> None:
        """Add the last records, after `cancel`."""
        if self.attempt is not None:
            self._record_attempt(self.attempt, self.attempt.answer or INTERRUPTED)
        while self._announced:
            self._context.record(self._announced.popitem()[1])

    def _may_send(self, batches: bool) -> bool:
        is_last = len(self.backlog) < MAX_EVENTS
        # Someone who tests the sink is waiting for this message.
        interval = 0 if is_last and None in self.test_answers.values() else self.sink.min_interval_seconds
        if batches and is_last:
            interval = max(interval, BATCH_SECONDS)
        return self.backoff.is_due and self._context.clock() >= self._last_attempt_ended + interval

    def _send(self, events: list[Event], detail: str) -> None:
        message = Message(as_text(socket.gethostname()), fitting(events))
        self.attempt = Attempt(self.sink.name, self.transport, message, detail)

    def _collect_results(self) -> None:
        if self.attempt is not None and self.attempt.answer is not None:
            self._record_attempt(self.attempt, self.attempt.answer)
        job = self.backlog.job
        if job is not None and job.is_done:
            self.backlog.job = None
            if job.result is None:
                self._cannot_read(job.error)
                return
            self.backlog.take(job.result)
            if job.result.lost:
                self._give_up(job.result.lost)

    def _record_attempt(self, attempt: Attempt, answer: Answer) -> None:
        self.attempt, record = None, attempt.record(answer)
        if not answer.delivered:
            if attempt.detail == "message":
                self._retry_size = len(attempt.ids)
            self._record_failure(record, answer)
            return
        # An announcement is not kept waiting by the message before it.
        if self.announcement is None or attempt.detail == "announcement":
            self.backoff.reset()
            self._last_attempt_ended = self._context.clock()
        self.test_answers |= {each: answer for each in attempt.ids if each in self.test_answers}
        if attempt.detail == "message":
            self._record_delivery(record)
            return
        self._announced[attempt.ids[0]] = record
        if self.announcement is not None and self.announcement["id"] == attempt.ids[0]:
            self.announcement = None

    def _record_delivery(self, record: Record) -> None:
        """Record the delivery of the backlog's oldest Errors."""
        place = self.backlog.remove(len(record["ids"]))
        self._context.record(record | {"next": place._asdict()})
        self._retry_size = 0
        self._is_reported &= bool(self.backlog)

    def _record_failure(self, record: Record, answer: Answer) -> None:
        self._context.record(record)
        if answer is INTERRUPTED:
            return
        self.backoff.failed(min(answer.retry_after, MAX_RETRY_AFTER_SECONDS))
        self._last_attempt_ended = self._context.clock()
        self.test_answers = {each: earlier or answer for each, earlier in self.test_answers.items()}
        if not self._is_reported:
            self._is_reported = True
            self._report(f"failed: {answer.text}. Its Errors are kept, and tried again")

    def _cannot_read(self, cause: str) -> None:
        answer = Answer(False, as_text(f"its backlog cannot be read from the ledger: {cause}"))
        self._record_failure(self._failure_record("backlog", answer.text), answer)

    def _give_up(self, lost: int) -> None:
        problem = f"{lost} of its Errors are no longer intact in the ledger"
        self._context.record(self._failure_record("lost", problem) | {"lost": lost})
        self._retry_size, self._is_reported = 0, False
        self._report(f"misses out: {problem}. See escalations.log, and run `compsuite verify`")

    def _failure_record(self, detail: str, error: str) -> Record:
        return new_record("WRITE", SINK_PREFIX + self.sink.name, detail) | {"ids": [], "error": error}

    def _report(self, what: str) -> None:
        self._context.system_event("sink-failing", f"the sink {self.sink.name} {what}", sink=self.sink.name)
