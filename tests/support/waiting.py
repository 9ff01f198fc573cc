"""Waiting for a condition, so that no test depends on a fixed delay."""

import time

TIMEOUT_SECONDS = 30
PAUSE_SECONDS = 0.01


def wait_for(condition, what="the condition", meanwhile=None, timeout=TIMEOUT_SECONDS):
    """Return the condition's first true value. Between two checks it calls `meanwhile`, or else sleeps."""
    deadline = _now() + timeout
    while not (value := condition()):
        assert _now() < deadline, f"timed out waiting for {what}"
        if meanwhile:
            meanwhile()
        else:
            time.sleep(PAUSE_SECONDS)
    return value


def _now():
    """The time by a clock that freezegun leaves alone."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)
