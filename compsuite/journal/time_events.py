"""Events about time: gaps in which nothing was watching, and steps of the wall clock."""

import time

from compsuite.journal.recorder import Recorder
from compsuite.records.record import WATCHING_COMMANDS
from compsuite.records.times import SECOND_NS, day_of, days_between, duration, now, seconds_of, timestamp
from compsuite.state.state import State
from compsuite.timers import Clock

GAP_SECONDS = 15 * 60
STEP_SECONDS = 5


class TimeMonitor:
    """Raises `coverage-gap` and `clock-stepped`."""

    def __init__(self, logs: str, state: State, recorder: Recorder, clock: Clock) -> None:
        self._logs = logs
        self._state = state
        self._recorder = recorder
        self._clock = clock

    def start(self, command: str) -> None:
        """Report the time since the last run. Call it before this run's first commit.

        The gap between two `scan`s is not reported, since whoever runs them has chosen it.
        """
        activity = self._state.activity
        if (
            activity.watched_ts
            and command in WATCHING_COMMANDS
            and "run" in (command, activity.watching_command)
        ):
            down = time.time() - seconds_of(activity.watched_ts)
            if down > GAP_SECONDS:
                self._gap(f"nothing was watching for {duration(down)}", activity.watched_ts, "startup")
        if activity.last_ts:
            self._check_step(min(0.0, time.time() - seconds_of(activity.last_ts)), "startup")

    def step(self) -> None:
        """Report a suspension, or a step of the clock, since the last call."""
        passed, stepped = self._clock.lap()
        if passed > GAP_SECONDS:
            start = timestamp(time.time_ns() - int(passed * SECOND_NS))
            self._gap(f"the daemon or its machine stood still for {duration(passed)}", start, "scan")
        if abs(stepped) > STEP_SECONDS:
            self._check_step(stepped, "scan")

    def _gap(self, reason: str, start: str, source: str) -> None:
        self._recorder.system_event("coverage-gap", self._logs, reason, source, gap_start=start)

    def _check_step(self, stepped: float, source: str) -> None:
        """Raise `clock-stepped` if the clock has jumped, or is over a day behind the newest ledger day."""
        newest = self._state.position.day
        if newest != self._state.activity.day_ahead and days_between(day_of(now()), newest) > 1:
            reason = (
                f"the ledger's newest file is dated {newest}, and all commits go to it until that day. If"
                " the clock is wrong now, correct it. If it was wrong then, stop CompSuite, archive the log"
                " folder and start with an empty one"
            )
            state = {"day_ahead": newest}
            self._recorder.system_event(
                "clock-stepped", self._logs, reason, source, severity="Error", state=state
            )
        elif abs(stepped) > STEP_SECONDS:
            reason = f"the clock went {'forward' if stepped > 0 else 'back'} by {duration(abs(stepped))}"
            self._recorder.system_event("clock-stepped", self._logs, reason, source)
