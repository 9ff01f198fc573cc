"""When reflections and daily summaries are due, and their records."""

from compsuite.config.model import Reflection
from compsuite.journal.commit import Journal
from compsuite.provenance.folder import LogFolder
from compsuite.records import layout
from compsuite.records.record import new_record
from compsuite.records.times import seconds_of
from compsuite.reflection.pages import reflection_page, summary_page
from compsuite.reflection.selfcheck import self_check
from compsuite.state.state import State


class ReflectionScheduler:
    def __init__(self, folder: LogFolder, state: State, journal: Journal, cadence: Reflection) -> None:
        self.cadence = cadence
        self.is_wanted = False
        """Set for a reflection in the next commit, due or not."""
        self._folder = folder
        self._state = state
        self._journal = journal
        # The commits that the staged pages describe, so that a failed commit does not stage them twice.
        self._reflected = self._summarised = -1

    def lead_next_commit(self, ts: str) -> None:
        through = self._state.position.commit
        ended = [day for day in self._state.activity.days if day < self._journal.day_for(ts)]
        if ended and self._summarised != through:
            self._summarise(min(ended), through)
        if self._reflected != through and (self.is_wanted or self._is_due(ts)):
            self._reflect(ts, through)

    def _is_due(self, ts: str) -> bool:
        activity = self._state.activity
        if activity.period.actions < self.cadence.every_n_actions:
            return False
        started = activity.period.started
        return ts < started or seconds_of(max(ts, activity.last_ts)) - seconds_of(started) >= (
            self.cadence.min_seconds - 1e-3
        )

    def _reflect(self, ts: str, through: int) -> None:
        activity = self._state.activity
        number = activity.reflections + 1
        name = layout.reflection_name(number, ts)
        check = self_check(self._folder, activity.period)
        write = self._journal.stage_file(name, "reflection", [reflection_page(self._state, check, ts)])
        record = new_record("REFLECT", name, "reflection")
        record |= {"number": number, "through": through, "actions": activity.period.actions}
        self._journal.add_first(
            [record | {"self_check": "pass" if check.passed else "fail"}, check.read, write]
        )
        self._reflected, self.is_wanted = through, False

    def _summarise(self, day: str, through: int) -> None:
        name = layout.summary_name(day)
        write = self._journal.stage_file(name, "summary", [summary_page(self._state, day)])
        self._journal.add_first(
            [new_record("REFLECT", name, "summary") | {"day": day, "through": through}, write]
        )
        self._summarised = through
