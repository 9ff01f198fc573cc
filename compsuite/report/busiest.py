"""The paths that changed most often, counted in bounded memory."""

import statistics
from collections import Counter

MAX_BYTES = 16 << 20
ENTRY_BYTES = 100


class Busiest:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.slack = 0
        """By how much any count may be too low. While it is 0, all are exact."""
        self._bytes = 0

    def count(self, path: str) -> None:
        if path not in self.counts:
            self._bytes += len(path) + ENTRY_BYTES
        self.counts[path] += 1
        if self._bytes > MAX_BYTES:
            floor = statistics.median_low(self.counts.values())
            self.counts = Counter({path: count for path, count in self.counts.items() if count > floor})
            self._bytes = sum(len(path) + ENTRY_BYTES for path in self.counts)
            self.slack += floor
