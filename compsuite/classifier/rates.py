"""Counting events within a sliding time, in bounded memory."""

import time
from collections import OrderedDict

from compsuite.config.rules import Rule
from compsuite.state.rates import RateCount, RuleCounters

MAX_REMEMBERED_EVENTS = 100_000


class PathRate:
    """When full it forgets the path that has been quiet longest, which is the least likely to exceed."""

    def __init__(self) -> None:
        self._times: OrderedDict[str, list[float]] = OrderedDict()

    def exceeded(self, rule: Rule, path: str, now: float) -> bool:
        """Count one event, and say whether that makes too many."""
        assert rule.more_than is not None and rule.within_seconds is not None
        times = self._times.setdefault(path, [])
        self._times.move_to_end(path)
        times.append(now)
        del times[: -rule.more_than - 1]
        if len(self._times) > max(16, MAX_REMEMBERED_EVENTS // (rule.more_than + 1)):
            self._times.popitem(last=False)
        return len(times) > rule.more_than and now - times[0] <= rule.within_seconds


class RootRates:
    """The counts are in the state, so they outlast a restart. They grow as each record is applied."""

    def __init__(self, rule_counters: RuleCounters) -> None:
        self._pace = rule_counters
        self._started = time.time()

    def count(self, rule: Rule, root: str, window: str | None, at_startup: bool) -> tuple[RateCount, bool]:
        """What the event's record is to say, and whether the event may begin an episode."""
        assert rule.more_than is not None and rule.within_seconds is not None
        now = time.time()
        # What happened while stopped counts as one moment, however long the first pass takes to tell it.
        since = (min(now, self._started) if at_startup else now) - rule.within_seconds
        counted: RateCount = {"rule": rule.name, "root": root, "since": round(since, 3), "at": round(now, 3)}
        # Planned changes are counted apart, so that they neither set off an episode nor use one up.
        if window is not None:
            counted["window"] = window
        earlier, in_episode = self._pace.earlier(counted)
        exceeded = earlier >= rule.more_than
        if exceeded and in_episode:
            counted["episode"] = True
        return counted, exceeded and not in_episode
