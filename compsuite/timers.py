"""The steady clock that a run's timers use, and the timer for work that is tried again."""

import math
import random
import time
from collections.abc import Callable

# Unlike CLOCK_MONOTONIC on Linux, this clock also counts the time in which the machine is suspended.
_STEADY_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_MAX_DOUBLINGS = 16


class Clock:
    """Seconds since the run began. Setting the machine's time does not change them."""

    def __init__(self) -> None:
        self._last_reading = time.clock_gettime(_STEADY_CLOCK)
        self._seconds = 0.0
        self._lap = 0.0, time.time()

    def __call__(self) -> float:
        before, self._last_reading = self._last_reading, time.clock_gettime(_STEADY_CLOCK)
        self._seconds += max(0.0, self._last_reading - before)
        return self._seconds

    def lap(self) -> tuple[float, float]:
        """Return the seconds since the last call, and how far the wall clock was stepped in that time."""
        (steady, wall), self._lap = self._lap, (self(), time.time())
        passed = self._lap[0] - steady
        return passed, self._lap[1] - wall - passed


class Backoff:
    """Says when work may be tried next. The first try is due at once.

    Each failure pauses the work for `seconds`. With `max_seconds`, the pause doubles with each failure in a
    row up to that limit, and is shortened at random by up to half, so that many hosts do not retry in step.
    """

    def __init__(self, clock: Callable[[], float], seconds: float, max_seconds: float | None = None) -> None:
        self.failures = 0
        """The failures in a row."""
        self.due_at = -math.inf
        self._clock = clock
        self._seconds = seconds
        self._max_seconds = max_seconds

    @property
    def is_due(self) -> bool:
        return self._clock() >= self.due_at

    def reset(self) -> None:
        """Forget the failures, and make the next try due at once."""
        self.failures, self.due_at = 0, -math.inf

    def pause(self) -> None:
        """Forget the failures, and make the next try due after the shortest pause."""
        self.failures, self.due_at = 0, self._clock() + self._seconds

    def failed(self, min_seconds: float = 0) -> None:
        """Count a failure, and pause for at least `min_seconds`."""
        pause = self._seconds
        if self._max_seconds is not None:
            longest = min(self._max_seconds, pause * 2 ** min(self.failures, _MAX_DOUBLINGS))
            pause = random.uniform(longest / 2, longest)
        self.failures += 1
        self.due_at = self._clock() + max(pause, min_seconds)
