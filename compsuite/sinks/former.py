"""Telling a former sink, one that a change has removed or weakened, of that change.

It gets the `coverage-reduced` at the address and with the secret that it had, and no other kind of Error.
"""

import contextlib
import os
import pwd
import socket
import time
from collections.abc import Mapping
from typing import cast

from compsuite.config.sinks import SINK_TYPES, AnySink
from compsuite.errors import UsageError
from compsuite.records.record import MALFORMED, new_record
from compsuite.records.text import as_text
from compsuite.records.times import DAY_SECONDS, seconds_of
from compsuite.services import ServiceContext
from compsuite.sinks.loading import make_transport
from compsuite.sinks.sender import INTERRUPTED, MAX_RETRY_AFTER_SECONDS, Attempt, SinkSender, new_backoff
from compsuite.sinks.transport import Answer, Message, Transport, events_that_fit
from compsuite.state.sinks import EXPIRED, SINK_PREFIX, FormerSink

FORMER_SECONDS = DAY_SECONDS
"""How long after the change a former sink is tried."""


class FormerSender:
    """Tries one former sink until it has taken its Errors, or its time is up."""

    def __init__(self, context: ServiceContext, name: str, senders: Mapping[str, SinkSender]) -> None:
        """`senders` are those of the sinks in force, which the caller keeps up to date."""
        self.attempt: Attempt | None = None
        self._context = context
        self._name = name
        self._senders = senders
        self._backoff = new_backoff(context)
        self._ended: set[str] = set()
        """The ids of the Errors that it has delivered or given up. The state learns that only at a commit."""

    @property
    def is_working(self) -> bool:
        return self.attempt is not None

    def is_due_by(self, _: float) -> bool:
        """Whether an attempt, other than a retry, is still to come."""
        return self._owed is not None and not self._backoff.failures

    def allow_at_once(self) -> None:
        """Let the next attempt begin without any pause."""
        self._backoff.reset()

    def step(self, wait_for_batch: bool) -> None:
        """Record the attempt that has ended, or begin the next one if it is due."""
        if self.attempt is not None:
            if self.attempt.answer is not None:
                self._record_attempt(self.attempt, self.attempt.answer)
        elif owed := self._owed:
            # A clock that is set back must not prolong the time without limit.
            if abs(time.time() - seconds_of(owed.since)) >= FORMER_SECONDS:
                self._give_up(owed, "it took nothing in the 24 hours after the change")
            elif self._backoff.is_due and not self._may_successor_deliver(owed):
                self._send(owed)

    def cancel(self) -> None:
        if self.attempt is not None:
            self.attempt.cancel()

    def finish(self) -> None:
        """Add the last record, after `cancel`."""
        if self.attempt is not None:
            self._record_attempt(self.attempt, self.attempt.answer or INTERRUPTED)

    @property
    def _owed(self) -> FormerSink | None:
        owed = self._context.state.sinks.former.get(self._name)
        return None if owed is None or owed.errors[0]["id"] in self._ended else owed

    def _may_successor_deliver(self, owed: FormerSink) -> bool:
        """Whether a sink with the same destination is sending, or has a result that is not committed yet."""
        successor = self._senders.get(owed.successor or "")
        return successor is not None and (successor.is_working or not self._context.is_committed)

    def _send(self, owed: FormerSink) -> None:
        try:
            transport = self._transport()
        except UsageError as error:
            self._give_up(owed, str(error))
            return
        except OSError:
            # The log folder is out of reach for the moment, which the next commit reports.
            self._backoff.failed()
            return
        message = Message(as_text(socket.gethostname()), events_that_fit(owed.errors))
        self.attempt = Attempt(self._name, transport, message, "message")

    def _transport(self) -> Transport:
        """Make the transport from the secrets file, or raise UsageError."""
        secrets = self._context.secrets_file.content
        try:
            settings, files = (secrets.former if secrets else {})[self._name]
            sink = cast(AnySink, SINK_TYPES[settings["type"]].model_validate(settings))
            transport = make_transport(sink, files.__getitem__)
        except MALFORMED:
            raise UsageError("its settings are no longer in the secrets file") from None
        transport.user = _user_for_programs(self._context.folder.path)
        return transport

    def _record_attempt(self, attempt: Attempt, answer: Answer) -> None:
        self.attempt = None
        self._context.record(attempt.record(answer))
        if answer.delivered:
            self._ended.update(attempt.ids)
        else:
            self._backoff.failed(min(answer.retry_after, MAX_RETRY_AFTER_SECONDS))

    def _give_up(self, owed: FormerSink, cause: str) -> None:
        ids = [error["id"] for error in owed.errors]
        self._ended.update(ids)
        record = new_record("WRITE", SINK_PREFIX + self._name, EXPIRED)
        self._context.record(record | {"ids": ids, "error": as_text(cause)})
        reason = (
            f"the former sink {self._name} is given up, and was not told that coverage is reduced: {cause}"
        )
        self._context.system_event("sink-failing", reason, sink=self._name)


def _user_for_programs(logs: str) -> tuple[int, int] | None:
    """Return the uid and gid as which root runs a former sink's program: those of the log folder's owner.

    That user holds the signing key, and so could have sealed any command. Only the config, which is root's,
    may name a program for root to run.
    """
    if os.geteuid() != 0 or (folder := os.stat(logs)).st_uid == 0:
        return None
    with contextlib.suppress(KeyError):
        return folder.st_uid, pwd.getpwuid(folder.st_uid).pw_gid
    return folder.st_uid, folder.st_gid
