"""A log folder that takes no writes: said at once, and recorded when it takes them again."""

from collections.abc import Callable

from compsuite.errors import describe
from compsuite.journal.recorder import Recorder
from compsuite.records.record import Commit, Record
from compsuite.records.text import as_text
from compsuite.records.times import duration, now

RETRY_SECONDS = 0.5


class WriteOutage:
    def __init__(self, logs: str, recorder: Recorder, clock: Callable[[], float]) -> None:
        self.cause = ""
        self._logs = logs
        self._recorder = recorder
        self._clock = clock
        self._event: Record | None = None
        self._began = self._retry_at = 0.0

    def __bool__(self) -> bool:
        return self._event is not None

    @property
    def may_retry(self) -> bool:
        return self._clock() >= self._retry_at

    def failed(self, error: OSError) -> None:
        self._retry_at = self._clock() + RETRY_SECONDS
        if self._event is None:
            self.cause = as_text(f"{error.filename or self._logs}: {describe(error)}")
            self._began = self._clock()
            reason = f"{self.cause}; nothing is recorded until it can be written again"
            self._event = self._recorder.draft("log-unwritable", self._logs, reason, "scan", gap_start=now())
            self._recorder.announce(self._event)
            self._recorder.add_ahead(self._event)

    def before_commit(self) -> None:
        if self._event is not None:
            seconds = self._clock() - self._began
            reason = f"{self.cause}; nothing could be recorded for {duration(seconds)}"
            self._event["event"] |= {"reason": reason, "gap_seconds": round(seconds, 3)}

    def committed(self, _: Commit) -> None:
        self._event = None
