"""Sending one sink's Errors: one attempt at a time, with retries, and with a WRITE record for each
attempt."""

import hashlib
import itertools
import math
import socket
import threading

from compsuite.config.sinks import Sink
from compsuite.errors import describe
from compsuite.records.fields import Event, Record
from compsuite.records.record import new_record
from compsuite.records.severity import Severity
from compsuite.records.text import as_text
from compsuite.services import ServiceContext
from compsuite.sinks.backlog import Backlog, PendingError
from compsuite.sinks.transport import MAX_EVENTS, THREAD_NAME, Answer, Message, Transport, events_that_fit
from compsuite.state.sinks import SINK_PREFIX, SinkQueue
from compsuite.timers import Backoff

MIN_RETRY_SECONDS = 2
MAX_RETRY_SECONDS = 300
# One mistaken Retry-After header must not silence a pager for good.
MAX_RETRY_AFTER_SECONDS = 3600
# A message that is not full waits this long after the one before, so that a burst needs only a few messages.
BATCH_SECONDS = 0.5
INTERRUPTED = Answer(False, "stopped before its end")


def new_backoff(context: ServiceContext) -> Backoff:
    return Backoff(context.clock, MIN_RETRY_SECONDS, MAX_RETRY_SECONDS)


class Attempt:
    """One attempt to send one message. It starts at once, in a thread of its own."""

    def __init__(self, sink: str, transport: Transport, message: Message, detail: str) -> None:
        self.ids = message.ids
        self.detail = detail
        """The `detail` of its WRITE record: `message` or `announcement`."""
        self.answer: Answer | None = None
        """The result, or None while the thread is running."""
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
        """Make the WRITE record for this attempt."""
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
            # The exception's text is left out, since it could hold a URL with a token.
            answer = Answer(False, f"it could not be sent ({type(error).__name__})")
        self.answer = INTERRUPTED if self._cancel.is_set() and not answer.delivered else answer
        self._cancel.set()


class SinkSender:
    """Sends one sink's backlog in order. Each message is retried until the sink accepts it."""

    def __init__(self, context: ServiceContext, sink: Sink, transport: Transport) -> None:
        queue = context.state.sinks.queues.get(sink.name, SinkQueue())
        self.sink = sink
        self.transport = transport
        self.backlog = Backlog(context.folder.path, context.trusted_keys, queue.backlog, queue.next)
        self.backoff = new_backoff(context)
        self.attempt: Attempt | None = None
        self.announcement: Event | None = None
        """An Error that cannot be committed, because the log folder is unwritable. It is sent ahead of the
        backlog."""
        self.test_answers: dict[str, Answer | None] = {}
        """The answer for each `test-alert` in progress, by its id: its delivery, or the first failure that
        delayed it. None means that there is no answer yet."""
        self.max_events = MAX_EVENTS
        """The most Errors to put into one message. `skip-delivery` lowers it, to find the one at fault."""
        self.delivered = 0
        """How many Errors this sender has delivered."""
        self.last_failure: Record | None = None
        """The record of the last attempt, if that failed."""
        self._context = context
        self._last_attempt_ended = -math.inf
        self._retry_size = queue.retry_size
        self._is_reported = queue.reported
        self._announced: dict[str, Record] = {}
        """The WRITE records of delivered announcements, by the Error's id.

        When that Error reaches the head of the backlog, its record is added to the ledger and the Error is
        not sent again.
        """

    @property
    def is_working(self) -> bool:
        return self.attempt is not None or self.backlog.job is not None

    @property
    def is_paused(self) -> bool:
        """Whether it waits, after a failure or for `min_interval_seconds`."""
        return not (self.is_working or self._may_send(wait_for_batch=False))

    def is_due_by(self, time: float) -> bool:
        """Whether an attempt, other than a retry, will begin by this time of the service's clock."""
        has_errors = bool(self.backlog) or self.announcement is not None
        due = self._last_attempt_ended + self.sink.min_interval_seconds
        return has_errors and not self.backoff.failures and due <= time

    def allow_at_once(self) -> None:
        """Let the next attempt begin without any pause."""
        self.backoff.reset()
        self._last_attempt_ended = -math.inf

    def on_commit(self, errors: list[PendingError]) -> None:
        """Queue a commit's Errors. Since a commit has succeeded, there is nothing left to announce."""
        self.announcement = None
        self.backlog.add(errors)

    def step(self, wait_for_batch: bool) -> None:
        """Record the attempt that has ended, and begin the next one if it is due.

        With `wait_for_batch`, a message that is not full may wait a moment for more Errors.
        """
        self._collect_results()
        if self.attempt is not None:
            return
        in_memory = self.backlog.in_memory
        while in_memory and (record := self._announced.pop(in_memory[0].event["id"], None)):
            self._record_delivery(record)
        if not self._may_send(wait_for_batch):
            return
        if self.announcement is not None:
            self._send([self.announcement], "announcement")
        elif in_memory:
            size = min(self._retry_size or MAX_EVENTS, self.max_events)
            events = (error.event for error in itertools.islice(in_memory, size))
            self._send(list(itertools.takewhile(lambda e: e["id"] not in self._announced, events)), "message")
        elif self.backlog and self.backlog.job is None:
            try:
                self.backlog.start_reading(self._context.state.position.commit)
            except OSError as error:
                self._record_unreadable_backlog(describe(error))

    def remove_oldest(self, record: Record) -> None:
        """Remove the backlog's oldest Errors, whose ids are in this record, and add the record."""
        position = self.backlog.remove(len(record["ids"]))
        self._context.record(record | {"next": position._asdict()})
        self._retry_size, self.last_failure = 0, None
        self._is_reported &= bool(self.backlog)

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

    def _may_send(self, wait_for_batch: bool) -> bool:
        """Whether the pause after the last attempt is over."""
        is_partial = len(self.backlog) < MAX_EVENTS
        # Someone who tests the sink is waiting for this message.
        interval = 0 if is_partial and None in self.test_answers.values() else self.sink.min_interval_seconds
        if wait_for_batch and is_partial:
            interval = max(interval, BATCH_SECONDS)
        return self.backoff.is_due and self._context.clock() >= self._last_attempt_ended + interval

    def _send(self, events: list[Event], detail: str) -> None:
        message = Message(as_text(socket.gethostname()), events_that_fit(events))
        self.attempt = Attempt(self.sink.name, self.transport, message, detail)

    def _collect_results(self) -> None:
        """Handle the attempt and the backlog's reading job, if they have ended."""
        if self.attempt is not None and self.attempt.answer is not None:
            self._record_attempt(self.attempt, self.attempt.answer)
        job = self.backlog.job
        if job is not None and job.is_done:
            self.backlog.job = None
            if job.result is None:
                self._record_unreadable_backlog(job.error)
                return
            self.backlog.add_page(job.result)
            if job.result.lost:
                self._record_lost(job.result.lost)

    def _record_attempt(self, attempt: Attempt, answer: Answer) -> None:
        """Record an attempt that has ended, and set the time of the next."""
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
        self.remove_oldest(record)
        self.delivered += len(record["ids"])

    def _record_failure(self, record: Record, answer: Answer) -> None:
        """Record a failure and back off. Raise `sink-failing` once for each time that a backlog builds up."""
        self._context.record(record)
        if answer is INTERRUPTED:
            return
        self.last_failure = record
        self.backoff.failed(min(answer.retry_after, MAX_RETRY_AFTER_SECONDS))
        self._last_attempt_ended = self._context.clock()
        self.test_answers = {each: earlier or answer for each, earlier in self.test_answers.items()}
        if not self._is_reported:
            self._is_reported = True
            self._report_failing(f"failed: {answer.text}. Its Errors are kept, and tried again")

    def _record_unreadable_backlog(self, cause: str) -> None:
        answer = Answer(False, as_text(f"its backlog cannot be read from the ledger: {cause}"))
        self._record_failure(self._failure_record("backlog", answer.text), answer)

    def _record_lost(self, lost: int) -> None:
        """Record that this many Errors can never be delivered, since the ledger no longer has them."""
        problem = f"{lost} of its Errors are no longer intact in the ledger"
        self._context.record(self._failure_record("lost", problem) | {"lost": lost})
        self._retry_size, self._is_reported = 0, False
        self._report_failing(f"misses out: {problem}. See escalations.log, and run `compsuite verify`")

    def _failure_record(self, detail: str, error: str) -> Record:
        return new_record("WRITE", SINK_PREFIX + self.sink.name, detail) | {"ids": [], "error": error}

    def _report_failing(self, what: str) -> None:
        self._context.system_event("sink-failing", f"the sink {self.sink.name} {what}", sink=self.sink.name)
