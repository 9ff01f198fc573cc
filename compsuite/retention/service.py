"""Which days are due to be compressed or pruned, and committing what the job for them has staged."""

import contextlib

from compsuite.jobs import SubprocessJob
from compsuite.journal.ledger_damage import Damage
from compsuite.journal.writer import Writer
from compsuite.provenance.writing import discard
from compsuite.records import layout
from compsuite.records.record import new_record
from compsuite.records.times import day_of, days_between, now
from compsuite.retention.checks import Staged
from compsuite.retention.compress import stage_compression
from compsuite.retention.prune import stage_prune
from compsuite.services import Service

DAYS_PER_JOB = 16
RETRY_SECONDS = 3600


class RetentionService(Service):
    def __init__(self, writer: Writer) -> None:
        super().__init__(writer)
        self._job: SubprocessJob[Staged] | None = None
        self._targets: dict[str, str] = {}
        """The files that the job stages, each with its WRITE's `detail`."""
        self._planned_day = ""
        self._next_plan = 0.0

    @property
    def is_busy(self) -> bool:
        return self._job is not None or self._wants_plan

    @property
    def _wants_plan(self) -> bool:
        return self.writer.state.position.day != self._planned_day or self.writer.clock() >= self._next_plan

    def reloaded(self) -> None:
        self._next_plan = 0

    def step(self, ready: bool) -> None:
        if self._job is not None:
            if self._job.is_done:
                self._conclude(self._job.result, self._job.error)
        elif (
            ready and self._wants_plan and self.writer.journal.is_empty and not self.writer.state.awaits_audit
        ):
            self._planned_day = self.writer.state.position.day
            self._next_plan = self.writer.clock() + RETRY_SECONDS
            self._plan()

    def stop(self) -> None:
        if self._job is not None:
            self._job.kill()
            self._conclude(self._job.result, "stopped before its end")

    def close(self) -> None:
        if self._job is not None:
            self._job.kill()

    def _plan(self) -> None:
        writer = self.writer
        logs, where = writer.state.logs, (writer.folder.path, writer.inspector.trusted)
        if day := self._last_to_prune():
            self._targets = {layout.base_name(day): "base"}
            self._job = SubprocessJob(stage_prune, *where, day, logs.base, list(logs.damaged))
        elif days := self._to_compress():
            self._targets = {f"{name}.gz": "compressed" for day in days for name in layout.day_files(day)}
            self._job = SubprocessJob(stage_compression, *where, days)

    def _closed_days(self, least_age: int) -> list[str]:
        state, today = self.writer.state, day_of(now())
        needed = state.first_needed_day()
        days = sorted(day for day in state.logs.ledger_lengths if day < needed)
        return [day for day in days if least_age and days_between(day, today) >= least_age]

    def _last_to_prune(self) -> str | None:
        keep, logs = self.writer.config.logs.keep_days, self.writer.state.logs
        if not keep:
            return None
        # Days are counted as well as dated, so that a clock far ahead cannot empty the folder.
        with_enough_after = set(self.writer.folder.ledger_days()[:-keep])
        for day in reversed([day for day in self._closed_days(keep) if day in with_enough_after]):
            # Damaged files are evidence, and stay for as long as the event that reported them.
            held = (name for name, reported in logs.damaged.items() if reported > day)
            if not any(name == layout.ESCALATIONS or layout.is_pruned(name, day) for name in held):
                return day
        return None

    def _to_compress(self) -> list[str]:
        folder, damaged = self.writer.folder, self.writer.state.logs.damaged
        days = self._closed_days(self.writer.config.logs.compress_after_days)
        plain = [
            day for day in days if all(n not in damaged and folder.stat(n) for n in layout.day_files(day))
        ]
        return plain[:DAYS_PER_JOB]

    def _conclude(self, staged: Staged | None, error: str) -> None:
        writer, self._job = self.writer, None
        if staged is None:
            for name, detail in self._targets.items():
                with contextlib.suppress(OSError):
                    discard(writer.folder / name + layout.STAGED_SUFFIX)
                writer.journal.add(new_record("WRITE", name, detail) | {"error": error})
            return
        for record in staged.records:
            writer.journal.add(record)
        for name in staged.altered:
            writer.tamper_monitor.report_content(name)
        if places := staged.breaks:
            causes = [f"the chain breaks in day {day}" for day in sorted({place.day for place in places})]
            writer.inspector.report(Damage(causes, [str(place) for place in places]))
        self._next_plan = 0
