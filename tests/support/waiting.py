import time

TIMEOUT_SECONDS = 30


def wait_for(condition, what="the condition", meanwhile=lambda: time.sleep(0.01), timeout=TIMEOUT_SECONDS):
    """Return the condition's first true value. The clock is one that freezegun leaves alone."""
    deadline = time.clock_gettime(time.CLOCK_MONOTONIC) + timeout
    while not (value := condition()):
        assert time.clock_gettime(time.CLOCK_MONOTONIC) < deadline, f"timed out waiting for {what}"
        meanwhile()
    return value
