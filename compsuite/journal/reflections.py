"""When reflections and daily summaries are due, and their records."""

from compsuite.config.model import Reflection
from compsuite.journal.commit import Journal
from compsuite.provenance.folder import LogFolder
from compsuite.records import layout
from compsuite.records.record import new_record
from compsuite.records.times import seconds_of
from compsuite.reflection.pages import reflection_page, summary_page
from compsuite.reflection.self_check import self_check
from compsuite.state.state import State


class ReflectionScheduler:
    """Stages reflections and daily summaries when they are due."""

    def __init__(self, folder: LogFolder, state: State, journal: Journal, settings: Reflection) -> None:
        self.settings = settings
        self.is_forced = False
        """Whether the next commit gets a reflection, due or not."""
        self._folder = folder
        self._state = state
        self._journal = journal
        # The last commit that each staged page covers, so that a failed commit does not stage it twice.
        self._reflected = self._summarised = -1

    def add_if_due(self, ts: str) -> None:
        """Put a past day's summary and a reflection, if they are due, at the start of the next commit."""
        through = self._state.position.commit
        ended = [day for day in self._state.activity.days if day < self._journal.day_for(ts)]
        if ended and self._summarised != through:
            self._summarise(min(ended), through)
        if self._reflected != through and (self.is_forced or self._is_due(ts)):
            self._reflect(ts, through)

    def _is_due(self, ts: str) -> bool:
        activity = self._state.activity
        if activity.period.actions < self.settings.every_n_actions:
            return False
        started = activity.period.started
        return ts < started or seconds_of(max(ts, activity.last_ts)) - seconds_of(started) >= (
            self.settings.min_seconds - 1e-3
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
        self._reflected, self.is_forced = through, False

    def _summarise(self, day: str, through: int) -> None:
        name = layout.summary_name(day)
        write = self._journal.stage_file(name, "summary", [summary_page(self._state, day)])
        self._journal.add_first(
            [new_record("REFLECT", name, "summary") | {"day": day, "through": through}, write]
        )
        self._summarised = through
