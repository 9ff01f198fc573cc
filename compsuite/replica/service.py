"""The service that decides when the ledger is shipped, and records what the replica has got.

The ledger is the queue: all that is remembered is how far it has been shipped.
"""

import contextlib
import math
import os

from compsuite.errors import UsageError
from compsuite.records.fields import Record
from compsuite.records.record import Commit, new_record
from compsuite.records.replica import Shipped, history_prefix, object_key
from compsuite.replica.credentials import read_credentials
from compsuite.replica.process import ShipperProcess
from compsuite.replica.shipper import RoundOutcome
from compsuite.replica.source import LedgerExtent
from compsuite.replica.store import Credentials
from compsuite.services import Service, ServiceContext
from compsuite.state.replica import DIVERGED, FAILING, calls_for_upload
from compsuite.timers import Backoff

RETRY_SECONDS = 1
MAX_RETRY_SECONDS = 30
ROUND_TIMEOUT_SECONDS = 120
STOP_SECONDS = 10
# This much is shipped without waiting, so that the end of a burst leaves little to do.
URGENT_BYTES = 4 << 20
# A round starts after this share of `every_seconds`, so that it can end within them.
INTERVAL_SHARE = 0.9


class ReplicaService(Service):
    """Hands rounds of shipping to a subprocess, one at a time."""

    def __init__(self, context: ServiceContext) -> None:
        super().__init__(context)
        progress = context.state.replica
        self._settings = context.config.replica
        self._shipped, self._shipped_to = progress.shipped, progress.destination
        """As in the state, but with the records that are not committed yet."""
        self._process: ShipperProcess | None = None
        self._former: ShipperProcess | None = None
        """The process for the destination that the last reload has left."""
        self._former_needs_reload = False
        self._credentials: Credentials | UsageError | None = None
        self._credentials_stat: object = None
        self._retry = Backoff(context.clock, RETRY_SECONDS, MAX_RETRY_SECONDS)
        self._began_at = -math.inf
        self._is_in_round = False
        self._is_due = False
        """Whether a commit waits that no round has been asked to ship."""
        self._is_urgent = False
        self._waiting_bytes = 0
        self._has_reported = bool(progress.failure) and progress.configured == self._settings.destination
        self._last_cause = ""
        self._ships_after_stop = False

    @property
    def is_busy(self) -> bool:
        # A `scan` ends once all is shipped, or an attempt has failed.
        must_ship = self._is_due and (self._is_urgent or self.context.command == "scan")
        return (self._is_in_round or must_ship) and not self._retry.failures

    def on_commit(self, commit: Commit) -> None:
        if self._former and self._former_needs_reload:
            # One last round tells the readers of the old replica why it ends. It is tried once.
            self._former_needs_reload = False
            self._former.begin(self._shipped, self._shipped_to != self._former.destination, self._extent())
        if self._settings.url and calls_for_upload(commit):
            self._is_due = True
            self._waiting_bytes += commit.size
            has_error = any(record["verb"] == "ESCALATE" for record in commit.notable.values())
            self._is_urgent |= has_error or self._waiting_bytes >= URGENT_BYTES

    def on_reload(self) -> None:
        old, self._settings = self._settings, self.context.config.replica
        self._retry.reset()
        if old.destination != self._settings.destination:
            if self._former:
                self._former.kill()
            self._former = self._process if self._process and not self._process.is_dead else None
            self._former_needs_reload, self._process = True, None
            self._is_in_round = self._is_due = self._has_reported = False
            self._is_urgent = True

    def step(self, ready: bool) -> None:
        self._end_former(wait_seconds=0)
        if self._is_in_round:
            self._end_round(wait_seconds=0)
        elif self._is_due and self._retry.is_due:
            interval = INTERVAL_SHARE * self._settings.every_seconds
            ends_scan = ready and self.context.command == "scan"
            if self._is_urgent or ends_scan or self.context.clock() >= self._began_at + interval:
                self._begin_round()

    def step_in_outage(self) -> None:
        self.step(ready=False)

    async def stop(self) -> None:
        """Ship what waits, for a limited time. What is left goes with the next run."""
        clock, end = self.context.clock, self.context.clock() + STOP_SECONDS
        self._end_former(STOP_SECONDS)
        self._retry.reset()
        while (self._is_due or self._is_in_round) and clock() < end and not self._retry.failures:
            if not self._is_in_round:
                self._begin_round()
            if self._is_in_round:
                self._end_round(end - clock())
            await self.context.wait_for_commit()
        if self._is_in_round:
            self._report_failure(f"it had not got all commits {STOP_SECONDS} seconds into a stop")
        self._ships_after_stop = not (self._is_in_round or self._retry.failures)

    def close(self) -> None:
        """Ship a clean stop's last commits. The next run finds that object, and records it."""
        try:
            if self._process and self._ships_after_stop and self.context.state.activity.stopped:
                self._process.begin(self._shipped, self._has_moved, self._extent())
                outcome = self._process.outcome(STOP_SECONDS) or RoundOutcome()
                if not outcome.is_complete:
                    cause = outcome.error or outcome.divergence or "no answer in time"
                    self.context.display.note("the stop did not reach the replica", cause=cause)
        finally:
            for process in filter(None, [self._process, self._former]):
                process.kill()

    @property
    def _has_moved(self) -> bool:
        return self._shipped_to != self._settings.destination

    def _extent(self) -> LedgerExtent:
        state = self.context.state
        days = list(state.logs.ledger_lengths)
        return LedgerExtent(self.context.folder.path, state.logs.base, days, state.position)

    def _begin_round(self) -> None:
        self._refresh_credentials()
        if isinstance(self._credentials, UsageError):
            self._fail(str(self._credentials))
            return
        if self._process is None or self._process.is_dead:
            self._process = ShipperProcess(self._settings.destination, self._credentials)
        self._process.begin(self._shipped, self._has_moved, self._extent())
        self._began_at, self._is_in_round = self.context.clock(), True
        self._is_due, self._is_urgent, self._waiting_bytes = False, False, 0

    def _refresh_credentials(self) -> None:
        """Read the credentials file if it has changed, so that a new key needs no reload."""
        path, found = self._settings.credentials_file, None
        with contextlib.suppress(OSError):
            found = os.stat(path) if path else None
        seen = self._settings.url, path, found and (found.st_ino, found.st_ctime_ns)
        if seen == self._credentials_stat:
            return
        reads: list[Record] = []
        try:
            self._credentials = read_credentials(self._settings, reads)
        except UsageError as error:
            self._credentials = error
        self._credentials_stat = seen
        self.context.record_reads(reads)
        if self._process:
            self._process.kill()

    def _end_round(self, wait_seconds: float) -> None:
        """Record the round's outcome, if it has one by now."""
        assert self._process is not None
        outcome = self._process.outcome(wait_seconds)
        if outcome is None and self.context.clock() > self._began_at + ROUND_TIMEOUT_SECONDS:
            self._process.kill()
            outcome = RoundOutcome(error=f"it has not answered for {ROUND_TIMEOUT_SECONDS} seconds")
        if outcome is None:
            return
        self._is_in_round, host = False, self._settings.host
        for shipped, size in outcome.objects:
            key = object_key(host, shipped.history, shipped.number)
            self.context.record(
                self._advance(new_record("REPLICATE", key, "object", None, shipped.sha256, size), shipped)
            )
        if outcome.divergence:
            self._start_history(outcome)
        if outcome.error:
            self._fail(outcome.error)
        else:
            self._retry.reset()
        if not outcome.is_complete:
            self._is_due = self._is_urgent = True

    def _end_former(self, wait_seconds: float) -> None:
        """End the process for the old destination, once it has done its last round."""
        while (former := self._former) and not self._former_needs_reload and former.outcome(wait_seconds):
            if former.is_dead or not former.rounds_under_way:
                former.kill()
                self._former = None

    def _advance(self, record: Record, shipped: Shipped) -> Record:
        """Go on from `shipped`, and return the REPLICATE record with the fields that say so."""
        self._shipped, self._shipped_to, self._has_reported = shipped, self._settings.destination, False
        return record | {"destination": self._shipped_to._asdict(), "shipped": shipped._asdict()}

    def _start_history(self, outcome: RoundOutcome) -> None:
        """Raise `replica-diverged`. It comes first, so that no crash leaves a new history without it."""
        prefix = history_prefix(self._settings.host, outcome.new_history)
        reason = (
            f"the replica {self._settings.url} has diverged from this ledger: {outcome.divergence}. Both are"
            f" kept, this one under {prefix}. Run `compsuite verify --replica` with that URL"
        )
        self.context.system_event(DIVERGED, reason)
        self.context.record(
            self._advance(new_record("REPLICATE", prefix, "history"), Shipped(outcome.new_history))
        )

    def _fail(self, cause: str) -> None:
        self._retry.failed()
        self._report_failure(cause)

    def _report_failure(self, cause: str) -> None:
        """Raise `replica-failing` once. A record of each attempt would make an idle host's ledger grow.

        A later cause goes to the console, for whoever has put the first one right.
        """
        if not self._has_reported:
            self._has_reported = True
            reason = f"the replica is failing: {cause}. The commits wait in the ledger, and are tried again"
            self.context.system_event(FAILING, reason)
        elif cause != self._last_cause:
            self.context.display.note("the replica is still failing", cause=cause)
        self._last_cause = cause
