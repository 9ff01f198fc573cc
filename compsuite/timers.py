"""The steady time that a run's timers use, and how the wall clock strays from it."""

import time

# Unlike CLOCK_MONOTONIC on Linux, this one counts the time in which the machine is suspended.
_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Clock:
    def __init__(self) -> None:
        self._raw = time.clock_gettime(_STEADY)
        self._steady = 0.0
        self._lap = 0.0, time.time()

    def __call__(self) -> float:
        """Seconds since the start. They never go back."""
        before, self._raw = self._raw, time.clock_gettime(_STEADY)
        self._steady += max(0.0, self._raw - before)
        return self._steady

    def lap(self) -> tuple[float, float]:
        """The seconds since the last lap, and how many more than that the wall clock has moved."""
        (steady, wall), self._lap = self._lap, (self(), time.time())
        passed = self._lap[0] - steady
        return passed, self._lap[1] - wall - passed
