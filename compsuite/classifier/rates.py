"""The rules that depend on earlier events: rates (`more_than`) and silences (`silent_seconds`)."""

import time
from collections import OrderedDict
from collections.abc import Iterator

from compsuite.config.conditions import RateCondition
from compsuite.config.model import Config
from compsuite.paths.patterns import named_roots, positive_patterns
from compsuite.records.times import SECOND_NS, duration, timestamp
from compsuite.state.rates import RateCount, RuleCounters

MAX_REMEMBERED_EVENTS = 100_000


class PathRates:
    """Counts one rule's recent events for each path, in bounded memory.

    When full it forgets the path that has been quiet longest, which is the least likely to exceed the limit.
    """

    def __init__(self) -> None:
        self._times: OrderedDict[str, list[float]] = OrderedDict()

    def __len__(self) -> int:
        """The number of paths that are remembered."""
        return len(self._times)

    def count(self, rate: RateCondition, path: str, now: float) -> bool:
        """Count one event, and return whether the path is now over the limit."""
        times = self._times.setdefault(path, [])
        self._times.move_to_end(path)
        times.append(now)
        del times[: -rate.limit - 1]
        if len(self._times) > max(16, MAX_REMEMBERED_EVENTS // (rate.limit + 1)):
            self._times.popitem(last=False)
        return len(times) > rate.limit and now - times[0] <= rate.seconds


class RootRates:
    """Checks rates per root against the counters in the state, which outlast a restart.

    It does not change the counters. They grow when the event's record is applied to the state.

    Such a rule fires once when the limit is exceeded, and not again until the rate has stayed within it for
    `within_seconds`. That stretch of time is called an episode.
    """

    def __init__(self, rule_counters: RuleCounters) -> None:
        self._counters = rule_counters
        self._started = time.time()

    def count(
        self, rate: RateCondition, root: str, window: str | None, at_startup: bool
    ) -> tuple[RateCount, bool]:
        """Return the item for the record's `counted` field, and whether the event may begin an episode."""
        now, rule = time.time(), rate.rule["name"]
        # All changes made while the daemon was stopped count together, however long the first scan takes.
        since = (min(now, self._started) if at_startup else now) - rate.seconds
        counted: RateCount = {"rule": rule, "root": root, "since": round(since, 3), "at": round(now, 3)}
        # Events in a window are counted apart, so that they neither begin an episode nor use one up.
        if window is not None:
            counted["window"] = window
        earlier, in_episode = self._counters.count_before(counted)
        exceeded = earlier >= rate.limit
        if exceeded and in_episode:
            counted["episode"] = True
        return counted, exceeded and not in_episode


def silences(config: Config, rule_counters: RuleCounters, now: float) -> Iterator[tuple[str, str, str]]:
    """The rule, root and reason of each silence that has lasted long enough and is not yet recorded."""
    roots = config.root_set
    for rule in config.rules if rule_counters.feeds else ():
        feed = rule_counters.feeds.get(rule.name)
        if not feed or feed["fired"]:
            continue
        data, silent_for = rule.as_data(), now - feed["heard"]
        if "silent_seconds" in data and silent_for >= data["silent_seconds"]:
            lines = positive_patterns(data.get("paths", ()))
            root = next((root for line in lines for root in named_roots(line, roots)), roots[0])
            reason = (
                f"no file under {', '.join(lines) or 'the roots':.200} was created or modified for"
                f" {duration(silent_for)}, since {timestamp(int(feed['heard'] * SECOND_NS))}"
            )
            yield rule.name, root, reason
