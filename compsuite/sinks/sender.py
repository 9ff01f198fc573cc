"""One sink's deliveries: one attempt at a time, each of them recorded."""

import itertools
import socket

from compsuite.config.sinks import Sink
from compsuite.errors import describe
from compsuite.journal.writer import Writer
from compsuite.records.events import Event
from compsuite.records.record import Record, new_record
from compsuite.records.text import as_text
from compsuite.sinks.attempt import INTERRUPTED, Attempt
from compsuite.sinks.backlog import Backlog, PendingError
from compsuite.sinks.backoff import Backoff
from compsuite.sinks.transport import MAX_EVENTS, Answer, Message, Transport, fitting
from compsuite.state.sinks import SINK_PREFIX, SinkQueue


class SinkSender:
    def __init__(self, writer: Writer, sink: Sink, transport: Transport) -> None:
        queue = writer.state.sinks.queues.get(sink.name, SinkQueue())
        self.sink = sink
        self.transport = transport
        self.backlog = Backlog(writer.folder.path, writer.inspector.trusted, queue.backlog, queue.next)
        self.backoff = Backoff()
        self.attempt: Attempt | None = None
        self.announcement: Event | None = None
        """An Error that cannot be committed yet, and goes ahead of the backlog."""
        self.awaited: dict[str, Answer | None] = {}
        """By event id: the answer that delivered it, or the first failure that kept it waiting."""
        self._writer = writer
        self._retry_size = queue.retry_size
        self._is_reported = queue.reported
        self._announced: dict[str, Record] = {}
        """The records of delivered announcements. Each is added when its Error's turn comes."""

    @property
    def is_working(self) -> bool:
        return self.attempt is not None or self.backlog.job is not None

    def is_due_by(self, time: float) -> bool:
        """Whether an attempt will begin by then, other than a retry."""
        owes = bool(self.backlog) or self.announcement is not None
        return (
            owes
            and not self.backoff.failures
            and self.backoff.due(self.sink.min_interval_seconds, False) <= time
        )

    def committed(self, errors: list[PendingError]) -> None:
        self.announcement = None
        self.backlog.add(errors)

    def step(self, gathers: bool) -> None:
        """With `gathers`, a message that is not full may wait a moment for more."""
        self._collect()
        if self.attempt is not None:
            return
        held = self.backlog.held
        while held and (record := self._announced.pop(held[0].event["id"], None)):
            self._settle(record)
        is_last = len(self.backlog) < MAX_EVENTS
        # Someone who tests the sink waits for this message.
        interval = 0 if is_last and None in self.awaited.values() else self.sink.min_interval_seconds
        if self._writer.clock() < self.backoff.due(interval, gathers and is_last):
            return
        if self.announcement is not None:
            self._send([self.announcement], "announcement")
        elif held:
            events = (owed.event for owed in itertools.islice(held, self._retry_size or MAX_EVENTS))
            self._send(list(itertools.takewhile(lambda e: e["id"] not in self._announced, events)), "message")
        elif self.backlog and self.backlog.job is None:
            try:
                self.backlog.read_on(self._writer.state.position.commit)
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
            self._conclude(self.attempt, self.attempt.answer or INTERRUPTED)
        while self._announced:
            self._writer.journal.add(self._announced.popitem()[1])

    def _send(self, events: list[Event], detail: str) -> None:
        message = Message(as_text(socket.gethostname()), fitting(events))
        self.attempt = Attempt(self.sink.name, self.transport, message, detail)

    def _collect(self) -> None:
        if self.attempt is not None and self.attempt.answer is not None:
            self._conclude(self.attempt, self.attempt.answer)
        job = self.backlog.job
        if job is not None and job.is_done:
            self.backlog.job = None
            if job.result is None:
                self._cannot_read(job.error)
                return
            self.backlog.take(job.result)
            if job.result.lost:
                self._give_up(job.result.lost)

    def _conclude(self, attempt: Attempt, answer: Answer) -> None:
        self.attempt, record = None, attempt.record(answer)
        if not answer.delivered:
            if attempt.detail == "message":
                self._retry_size = len(attempt.ids)
            self._fail(record, answer)
            return
        # What comes in during a stall is not kept waiting by the message before it.
        if self.announcement is None or attempt.detail == "announcement":
            self.backoff.succeeded(self._writer.clock())
        self.awaited |= {each: answer for each in attempt.ids if each in self.awaited}
        if attempt.detail == "message":
            self._settle(record)
            return
        self._announced[attempt.ids[0]] = record
        if self.announcement is not None and self.announcement["id"] == attempt.ids[0]:
            self.announcement = None

    def _settle(self, record: Record) -> None:
        """Record the delivery of the backlog's oldest Errors."""
        place = self.backlog.remove(len(record["ids"]))
        self._writer.journal.add(record | {"next": place._asdict()})
        self._retry_size = 0
        self._is_reported &= bool(self.backlog)

    def _fail(self, record: Record, answer: Answer) -> None:
        self._writer.journal.add(record)
        if answer is INTERRUPTED:
            return
        self.backoff.failed(self._writer.clock(), answer.retry_after)
        self.awaited = {each: earlier or answer for each, earlier in self.awaited.items()}
        if not self._is_reported:
            self._is_reported = True
            self._report(f"failed: {answer.text}. Its Errors are kept, and tried again")

    def _cannot_read(self, cause: str) -> None:
        answer = Answer(False, as_text(f"its backlog cannot be read from the ledger: {cause}"))
        self._fail(self._unsent("backlog", answer.text), answer)

    def _give_up(self, lost: int) -> None:
        problem = f"{lost} of its Errors are no longer intact in the ledger"
        self._writer.journal.add(self._unsent("lost", problem) | {"lost": lost})
        self._retry_size, self._is_reported = 0, False
        self._report(f"misses out: {problem}. See escalations.log, and run `compsuite verify`")

    def _unsent(self, detail: str, error: str) -> Record:
        return new_record("WRITE", SINK_PREFIX + self.sink.name, detail) | {"ids": [], "error": error}

    def _report(self, what: str) -> None:
        name, writer = self.sink.name, self._writer
        writer.recorder.system_event(
            "sink-failing", writer.folder.path, f"the sink {name} {what}", "scan", sink=name
        )
