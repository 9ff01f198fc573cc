"""How a window differs from those before it."""

import statistics
from collections.abc import Iterator
from typing import Any

from compsuite.records.times import seconds_of
from compsuite.state.tallies import ReflectionPeriod

SURGE_FACTOR = 5
MIN_SURGE_EVENTS = 10


def anomalies(window: ReflectionPeriod, earlier: list[dict[str, Any]], ts: str) -> Iterator[str]:
    if window.failures:
        yield f"Failed reads and writes: {window.failures}."
    if not earlier:
        return
    for rule, count in window.rules.items():
        if not any(rule in past["rules"] for past in earlier):
            yield f"Rule `{rule}` matched {count} here, and nothing in the {len(earlier)} windows before."
    for severity, count in window.severities.items():
        rate = _per_minute(count, window.started, ts)
        usual = statistics.median(
            _per_minute(past["severities"].get(severity, 0), past["started"], past["ended"])
            for past in earlier
        )
        if count >= MIN_SURGE_EVENTS and rate > SURGE_FACTOR * usual:
            yield f"{severity} events came at {rate:.1f} a minute; the median before was {usual:.1f}."


def _per_minute(count: int, start: str, end: str) -> float:
    return 60 * count / max(1.0, seconds_of(end) - seconds_of(start))
