"""Counting events within a sliding time, in bounded memory."""

from collections import OrderedDict

MAX_REMEMBERED_EVENTS = 100_000


class Rate:
    """When full it forgets the key that has been quiet longest, which is the least likely to exceed."""

    def __init__(self, more_than: int, within_seconds: float) -> None:
        self._more_than = more_than
        self._within_seconds = within_seconds
        self._max_keys = max(16, MAX_REMEMBERED_EVENTS // (more_than + 1))
        self._times: OrderedDict[str, list[float]] = OrderedDict()

    def exceeded(self, key: str, now: float) -> bool:
        """Count one event, and say whether that makes too many."""
        times = self._times.setdefault(key, [])
        self._times.move_to_end(key)
        times.append(now)
        del times[: -self._more_than - 1]
        if len(self._times) > self._max_keys:
            self._times.popitem(last=False)
        return len(times) > self._more_than and now - times[0] <= self._within_seconds
