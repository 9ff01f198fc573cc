"""One rule, ready to be tried against events."""

from collections.abc import Sequence
from typing import NamedTuple

from compsuite.classifier.rates import Rate
from compsuite.config.rules import Rule
from compsuite.paths.patterns import Patterns
from compsuite.records.events import Event

_FACT_WORDS = {
    "outside-root": "the link leads out of every root",
    "unreadable": "it cannot be read",
    "unhashed": "it is too large to hash",
    "transient": "it came and went before it could be read",
    "growing": "it is still being written",
}


class Shape(NamedTuple):
    """The part of an event that takes few values, so that what follows from it can be cached."""

    kind: str
    type: str
    extension: str
    """The longest one that any rule lists, or empty."""
    facts: tuple[str, ...]


class Matcher:
    def __init__(self, rule: Rule, roots: Sequence[str]) -> None:
        self.rule = rule
        self._paths = None if rule.paths is None else Patterns(rule.paths, roots)
        self._except_paths = Patterns(rule.except_paths or [], roots)
        self._rate = None
        if rule.more_than is not None and rule.within_seconds is not None:
            self._rate = Rate(rule.more_than, rule.within_seconds)

    def fits(self, shape: Shape) -> bool:
        rule = self.rule
        return (
            (rule.events is None or shape.kind in rule.events)
            and (rule.types is None or shape.type in rule.types)
            and (rule.extensions is None or shape.extension.endswith(tuple(rule.extensions)))
            and not shape.extension.endswith(tuple(rule.except_extensions or ()))
            and (rule.when is None or any(fact in shape.facts for fact in rule.when))
            and not any(fact in shape.facts for fact in rule.except_when or ())
        )

    def matches(self, event: Event, path: str, now: float) -> bool:
        """The conditions that `fits` leaves. A rate comes last, as it counts only what matches the rest."""
        rule, size, is_dir = self.rule, event["size"], event["type"] == "dir"
        return (
            (rule.min_size is None or (size is not None and not is_dir and size >= rule.min_size))
            and (rule.max_size is None or (size is not None and not is_dir and size <= rule.max_size))
            and (self._paths is None or self._paths.match(path, is_dir))
            and not self._except_paths.match(path, is_dir)
            and (self._rate is None or self._rate.exceeded(path, now))
        )

    def reason(self, event: Event, shape: Shape) -> str:
        """The conditions that held, in words."""
        rule = self.rule
        words = [_FACT_WORDS[fact] for fact in rule.when or () if fact in shape.facts]
        if "unreadable" in (rule.when or ()) and "error" in event:
            words.append(event["error"])
        if rule.extensions is not None:
            verdict = "forbidden" if rule.name == "forbidden-extension" else "listed"
            words.append(f"extension {shape.extension} is {verdict}")
        if rule.except_extensions is not None:
            _, dot, suffix = event["path"].rpartition("/")[2].rpartition(".")
            words.append(f"extension .{suffix} is not expected" if dot else "it has no extension")
        if rule.min_size is not None or rule.max_size is not None:
            words.append(f"its size is {event['size']} bytes")
        if rule.paths is not None:
            words.append(f"the path matches {', '.join(rule.paths):.200}")
        if self._rate is not None:
            words.append(f"more than {rule.more_than} times within {rule.within_seconds:g} seconds")
        return "; ".join(words) or f"it was {'found' if shape.kind == 'baseline' else shape.kind}"
