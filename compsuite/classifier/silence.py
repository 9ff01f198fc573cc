"""The rules that fire when nothing happens."""

from collections.abc import Iterator

from compsuite.config.model import Config
from compsuite.paths.patterns import named_roots
from compsuite.records.times import SECOND_NS, duration, timestamp
from compsuite.state.rates import RuleCounters


def silences(config: Config, rule_counters: RuleCounters, now: float) -> Iterator[tuple[str, str, str]]:
    """The rule, the root and the reason of each silence that has lasted long enough and is not yet told."""
    for rule in config.rules if rule_counters.feeds else ():
        feed = rule_counters.feeds.get(rule.name)
        if feed and rule.silent_seconds and not feed["fired"] and now - feed["heard"] >= rule.silent_seconds:
            lines, roots = [line for line in rule.paths or () if line[0] != "!"], config.watch.roots
            root = next((root for line in lines for root in named_roots(line, roots)), roots[0])
            reason = (
                f"no file under {', '.join(lines) or 'the roots':.200} was created or modified for"
                f" {duration(now - feed['heard'])}, since {timestamp(int(feed['heard'] * SECOND_NS))}"
            )
            yield rule.name, root, reason
