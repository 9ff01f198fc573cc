"""When a sink's next attempt may begin."""

import math
import random

MAX_BACKOFF_SECONDS = 300
# One mistaken header must not silence a pager for good.
MAX_RETRY_AFTER_SECONDS = 3600
# A message that is not full waits so long after the one before, which keeps a burst's messages few.
GATHER_SECONDS = 0.5


class Backoff:
    def __init__(self) -> None:
        self.failures = 0
        """In a row."""
        self.reset()

    def reset(self) -> None:
        """The next attempt may begin at once."""
        self.failures = 0
        self._last = self._retry_at = -math.inf

    def due(self, min_interval: float, gathers: bool) -> float:
        return max(self._retry_at, self._last + max(min_interval, GATHER_SECONDS if gathers else 0))

    def succeeded(self, now: float) -> None:
        self.failures, self._last, self._retry_at = 0, now, now

    def failed(self, now: float, retry_after: float) -> None:
        self.failures += 1
        longest = min(MAX_BACKOFF_SECONDS, 1 << min(self.failures, 16))
        pause = max(random.uniform(longest / 2, longest), min(retry_after, MAX_RETRY_AFTER_SECONDS))
        self._last, self._retry_at = now, now + pause
