"""Write outages, as on a full disk. Each is announced at once, and recorded when it is over."""

from collections.abc import Callable

from compsuite.errors import describe
from compsuite.journal.commit import Journal
from compsuite.journal.recorder import Recorder
from compsuite.records.fields import Record
from compsuite.records.record import Commit
from compsuite.records.text import as_text
from compsuite.records.times import duration, now
from compsuite.timers import Backoff

RETRY_SECONDS = 0.5


class WriteOutage:
    """Tracks a time in which the log folder takes no writes.

    It lasts from a failed write to the next commit, which holds its `log-unwritable` event.
    """

    def __init__(self, logs: str, journal: Journal, recorder: Recorder, clock: Callable[[], float]) -> None:
        self.cause = ""
        self.retry = Backoff(clock, RETRY_SECONDS)
        self._logs = logs
        self._recorder = recorder
        self._clock = clock
        self._record: Record | None = None
        self._began = 0.0
        journal.listeners.append(self._on_commit)

    @property
    def is_active(self) -> bool:
        return self._record is not None

    def failed(self, error: OSError) -> None:
        """Note a failed write. The first one begins the outage, and raises the Error."""
        self.retry.failed()
        if self._record is None:
            self.cause = as_text(f"{error.filename or self._logs}: {describe(error)}")
            self._began = self._clock()
            reason = f"{self.cause}; nothing is recorded until it can be written again"
            self._record = self._recorder.urgent_event(
                "log-unwritable", self._logs, reason, "scan", gap_start=now()
            )
            self._recorder.announce(self._record)

    def before_commit(self) -> None:
        """Put the outage's length so far into its event, since the coming attempt to commit may succeed."""
        if self._record is not None:
            seconds = self._clock() - self._began
            reason = f"{self.cause}; nothing could be recorded for {duration(seconds)}"
            self._record["event"] |= {"reason": reason, "gap_seconds": round(seconds, 3)}

    def _on_commit(self, _: Commit) -> None:
        self._record = None
