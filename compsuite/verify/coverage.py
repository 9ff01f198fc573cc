"""Finds the times in which nothing was watching, and other things worth a note. None changes the verdict."""

from compsuite.verify.commits import ParsedCommit
from compsuite.verify.records import as_number, dig, unix_time
from compsuite.verify.report import Report, quote
from compsuite.verify.scope import WatchScope
from compsuite.verify.sequence import starts_run

LONG_GAP_SECONDS = 15 * 60
MANY_FAILED_READS = 10
# A heartbeat may be late on a busy host; this much silence means that the daemon stood still.
SILENT_HEARTBEATS, SILENT_EXTRA_SECONDS = 2, 60
_WATCHING_COMMANDS = ("run", "scan")
_NOTED_RULES = (
    "checkpoint-damaged",
    "checkpoint-missing",
    "clock-stepped",
    "coverage-reduced",
    "events-lost",
    "key-changed",
    "ledger-damaged",
    "log-altered",
)


class CoverageCheck:
    """Reports a gap for each stop, each long silence between commits, and each time that a root was lost."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._ts, self._time = "", 0.0
        """When a run that watches last committed, as a timestamp and as Unix time."""
        self._stopped = False
        self._watching = True
        self._heartbeat_seconds: float | None = None
        self._lost_roots: dict[str, str] = {}
        """The time at which each root was lost, until it is restored."""
        self._failed_reads = 0

    def check(self, commit: ParsedCommit, ts: str, time: float, config: object, *, in_period: bool) -> None:
        """Check the next sealed commit, which was made at the timestamp `ts`, or the Unix time `time`."""
        for _, _, record in commit.by_verb["RUN"]:
            if starts_run(record):
                self._watching = record.get("command") in _WATCHING_COMMANDS
        # The run of a command that only records something does not interrupt the gap that it falls in.
        if self._watching:
            if self._ts:
                self._check_pause(commit, ts, time - self._time)
            self._ts, self._time, self._stopped = ts, time, commit.has("RUN", "stop")
        self._heartbeat_seconds = as_number(dig(config, "seal", "heartbeat_seconds"))
        if self._lost_roots and any("config" in record for _, _, record in commit.by_verb["RUN"]):
            self._end_removed_losses(WatchScope(config), ts)
        if in_period:
            self._failed_reads += sum(["error" in record for _, _, record in commit.by_verb["READ"]])
        for line, _, record in commit.by_verb["CLASSIFY"]:
            if dig(record, "event", "event") == "system":
                self._check_system_event(f"{commit.file}:{line}", record["event"], ts)

    def finish(self) -> None:
        """Report the gaps that last beyond the ledger's end."""
        for root, start in self._lost_roots.items():
            self._report.gap(start, None, f"{quote(root)} was lost")
        if self._ts and (self._stopped or not self._watching) and not self._report.export:
            self._report.gap(self._ts, None, self._why_down)
        if self._failed_reads >= MANY_FAILED_READS:
            self._report.note(f"{self._failed_reads} reads failed")

    @property
    def _why_down(self) -> str:
        return "stopped" if self._stopped else "down without a clean stop"

    def _check_pause(self, commit: ParsedCommit, ts: str, pause: float) -> None:
        """Report the `pause` seconds before a commit as a gap if the daemon restarted or was silent."""
        if pause < 0:
            self._report.note(
                f"{commit.file}:{commit.first_line}: the clock stepped back from {self._ts} to {ts}"
            )
        if commit.has("RUN", "start"):
            reason = self._why_down
        elif (
            self._heartbeat_seconds
            and pause > SILENT_HEARTBEATS * self._heartbeat_seconds + SILENT_EXTRA_SECONDS
        ):
            reason = "no heartbeat: the host slept, the daemon stood still or the clock stepped"
        else:
            return
        self._report.gap(self._ts, ts, reason)
        if pause > LONG_GAP_SECONDS:
            self._report.note(f"a long gap, of {pause / 3600:.1f} hours, ended at {ts}")

    def _end_removed_losses(self, scope: WatchScope, ts: str) -> None:
        """End the gap of each lost root that a new config no longer has, since nothing will restore it."""
        for path in list(self._lost_roots):
            if not (path in scope.top_folders or scope.has(path, True) or scope.leads_to_root(path)):
                self._end_loss(path, ts)

    def _end_loss(self, path: str, ts: str) -> None:
        self._report.gap(self._lost_roots.pop(path), ts, f"{quote(path)} was lost")

    def _check_system_event(self, location: str, event: dict[str, object], ts: str) -> None:
        rule, path, start = event.get("rule"), str(event.get("path")), event.get("gap_start")
        if rule == "root-lost":
            self._lost_roots.setdefault(path, ts)
        elif rule == "root-restored" and path in self._lost_roots:
            self._end_loss(path, ts)
        elif rule == "log-unwritable" and unix_time(start) is not None:
            self._report.gap(str(start), ts, "the log folder could not be written")
        elif rule in _NOTED_RULES:
            self._report.note(f"{location}: the writer recorded {rule}: {quote(event.get('reason'))}")
