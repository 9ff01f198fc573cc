"""The counters behind the rules that depend on time.

A rate rule (`more_than` with `per = "root"`) needs to know how many events a root has had lately. It fires
once when its limit is exceeded. The time until the rate has fallen again is called an episode.

A silence rule (`silent_seconds`) needs to know when its feed last had an event. A feed is the set of files
that the rule expects to keep changing.
"""

from dataclasses import dataclass, field
from typing import Any

from compsuite.records.events import FEED_KEYS
from compsuite.records.record import Commit
from compsuite.records.times import seconds_of

# To bound memory, events are counted in slots. A slot spans this fraction of the rule's `within_seconds`.
SLOT_FRACTION = 1 / 200

RateCount = dict[str, Any]
"""One event as counted by one rate rule: an item of the `counted` list in a CLASSIFY record.

It has `rule`, `root`, `at` (the event's time) and `since` (the start of the time that the rule counts over).
It may also have `window` and `episode`.
"""


@dataclass
class RuleCounters:
    """The counters of all rate rules and silence rules. Times are in Unix seconds."""

    bursts: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The recent events of each rule, window and root. `slots` is a list of times with their counts, and
    `total` is the sum. `episode` is the time of the last event in an episode. After the time `stale`, none of
    the events counts any more."""
    feeds: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The feed of each silence rule. `files` holds the conditions that select its files, `heard` is the time
    of its last event, and `fired` says whether the present silence has been reported."""

    def count_before(self, counted: RateCount) -> tuple[int, bool]:
        """Return how many earlier events count together with this one, and whether an episode is going on."""
        burst = self.bursts.get(_burst_key(counted))
        if burst is None or not _is_current(burst, counted):
            return 0, False
        count = burst["total"]
        for at, slot_count in burst["slots"]:
            if at >= counted["since"]:
                break
            count -= slot_count
        return count, burst["episode"] is not None and burst["episode"] >= counted["since"]

    def apply_counted(self, items: list[RateCount]) -> None:
        """Count one event for each of these rate rules, and drop the slots that have become too old."""
        for counted in items:
            key, since, at = _burst_key(counted), counted["since"], counted["at"]
            if key not in self.bursts or not _is_current(self.bursts[key], counted):
                self.bursts = {name: burst for name, burst in self.bursts.items() if burst["stale"] >= since}
                self.bursts[key] = {"slots": [], "total": 0, "episode": None}
            burst = self.bursts[key]
            slots = burst["slots"]
            while slots and slots[0][0] < since:
                burst["total"] -= slots.pop(0)[1]
            if not slots or at - slots[-1][0] > (at - since) * SLOT_FRACTION:
                slots.append([at, 0])
            slots[-1][1] += 1
            burst["total"] += 1
            burst["stale"] = at + (at - since)
            if counted.get("episode"):
                burst["episode"] = at

    def apply_feeds(self, commit: Commit) -> None:
        """Note which feeds had an event in this commit, and which silence rules fired."""
        if not self.feeds and not any(record["verb"] == "RUN" for record in commit.notable.values()):
            return
        now = seconds_of(commit.ts)
        for record in commit.records:
            if record["verb"] == "RUN" and "config" in record:
                self.apply_config(record["config"], now)
            elif record["verb"] == "CLASSIFY":
                for name in self.feeds.keys() & record.get("feeds", ()):
                    self.feeds[name] |= {"heard": now, "fired": False}
                if record["detail"] in self.feeds:
                    self.feeds[record["detail"]]["fired"] = True
        # If the clock has stepped back, a time in the future would hide a silence for the length of the step.
        for feed in self.feeds.values():
            feed["heard"] = min(feed["heard"], now)

    def apply_config(self, config: dict[str, Any], now: float) -> None:
        """Keep a feed for each silence rule. For a new rule, or one with other files, the silence begins
        now."""
        before, self.feeds = self.feeds, {}
        for rule in config["rules"]:
            if rule["enabled"] and "silent_seconds" in rule:
                new = {"files": [rule.get(key) for key in FEED_KEYS], "heard": now, "fired": False}
                old = before.get(rule["name"], new)
                self.feeds[rule["name"]] = old if old["files"] == new["files"] else new


def _burst_key(counted: RateCount) -> str:
    return f"{counted['rule']} {counted.get('window', '')} {counted['root']}"


def _is_current(burst: dict[str, Any], counted: RateCount) -> bool:
    """Whether the counts are still usable, which they are not if the clock has since stepped far back.

    Counts that lie in the future would otherwise keep the rule from firing.
    """
    return bool(burst["slots"][-1][0] - counted["at"] <= counted["at"] - counted["since"])
