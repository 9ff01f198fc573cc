"""What rules about pace remember: how fast each root has changed, and when each feed was last heard."""

from dataclasses import dataclass, field
from typing import Any

from compsuite.config.conditions import FEED_KEYS
from compsuite.records.record import Commit
from compsuite.records.times import seconds_of

# Events this close together, as a share of the time counted, are remembered as one number.
SLOT_SHARE = 1 / 200

RateCount = dict[str, Any]
"""An item of a CLASSIFY record's `counted`: `rule`, `root`, `window`, `since`, `at` and `episode`."""


@dataclass
class RuleCounters:
    """Times are in Unix seconds."""

    bursts: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By rule, window and root: `slots` of a time and a count, and their `total`; when an `episode` was
    last going on; and when it is all `stale`."""
    feeds: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By rule: the `files` that it waits for, when it last `heard` of one, and whether it has `fired`."""

    def earlier(self, counted: RateCount) -> tuple[int, bool]:
        """How many events count together with this one, and whether an episode is going on."""
        burst = self.bursts.get(_key(counted))
        if burst is None or not _is_current(burst, counted):
            return 0, False
        count = burst["total"]
        for at, some in burst["slots"]:
            if at >= counted["since"]:
                break
            count -= some
        return count, burst["episode"] is not None and burst["episode"] >= counted["since"]

    def apply_counted(self, items: list[RateCount]) -> None:
        for counted in items:
            key, since, at = _key(counted), counted["since"], counted["at"]
            if key not in self.bursts or not _is_current(self.bursts[key], counted):
                self.bursts = {name: burst for name, burst in self.bursts.items() if burst["stale"] >= since}
                self.bursts[key] = {"slots": [], "total": 0, "episode": None}
            burst = self.bursts[key]
            slots = burst["slots"]
            while slots and slots[0][0] < since:
                burst["total"] -= slots.pop(0)[1]
            if not slots or at - slots[-1][0] > (at - since) * SLOT_SHARE:
                slots.append([at, 0])
            slots[-1][1] += 1
            burst["total"] += 1
            burst["stale"] = at + (at - since)
            if counted.get("episode"):
                burst["episode"] = at

    def follow_feeds(self, commit: Commit) -> None:
        if not self.feeds and not any(record["verb"] == "RUN" for record in commit.notable.values()):
            return
        now = seconds_of(commit.ts)
        for record in commit.records:
            if record["verb"] == "RUN" and "config" in record:
                self.expect(record["config"], now)
            elif record["verb"] == "CLASSIFY":
                for name in self.feeds.keys() & record.get("feeds", ()):
                    self.feeds[name] |= {"heard": now, "fired": False}
                if record["detail"] in self.feeds:
                    self.feeds[record["detail"]]["fired"] = True
        # After the clock has stepped back, a silence would go unnoticed for the length of the step.
        for feed in self.feeds.values():
            feed["heard"] = min(feed["heard"], now)

    def expect(self, config: dict[str, Any], now: float) -> None:
        """A rule that is new, or waits for other files than before, starts to wait now."""
        before, self.feeds = self.feeds, {}
        for rule in config["rules"]:
            if rule["enabled"] and "silent_seconds" in rule:
                fresh = {"files": [rule.get(key) for key in FEED_KEYS], "heard": now, "fired": False}
                old = before.get(rule["name"], fresh)
                self.feeds[rule["name"]] = old if old["files"] == fresh["files"] else fresh


def _key(counted: RateCount) -> str:
    return f"{counted['rule']} {counted.get('window', '')} {counted['root']}"


def _is_current(burst: dict[str, Any], counted: RateCount) -> bool:
    """What was counted far ahead of the clock, which has stepped back since, must not mute the rule."""
    return bool(burst["slots"][-1][0] - counted["at"] <= counted["at"] - counted["since"])
