"""Finding the few rules that an event may match, so that many rules cost little more than a few."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

from compsuite.classifier.clues import Clues
from compsuite.classifier.conditions import Subject
from compsuite.classifier.matcher import Matcher
from compsuite.records.events import Event

MAX_CACHED_SHAPES = 8192


class _Fitting(NamedTuple):
    """The rules that fit all events of one shape, by their numbers."""

    anywhere: list[int]
    by_clue: dict[str, list[int]]
    """Those that match only paths in which this text occurs."""


class Shortlist:
    """Events that no rule can tell apart, but for their paths, have one shape, and are tested only once."""

    def __init__(self, matchers: list[Matcher], roots: Sequence[str]) -> None:
        self._matchers = matchers
        rules = [matcher.rule for matcher in matchers]
        self._extensions = {e for r in rules for e in (*(r.extensions or ()), *(r.except_extensions or ()))}
        self._compound: tuple[str, ...] = tuple(e for e in self._extensions if e.count(".") > 1)
        self._sizes = _steps([(rule.min_size, rule.max_size) for rule in rules])
        self._ages = _steps([(rule.min_age, rule.max_age) for rule in rules])
        self._uids = {uid for rule in rules for uid in rule.except_owners or ()}
        self._clues = Clues({line for r in rules for line in r.paths or () if line[0] != "!"}, roots)
        self._shapes: dict[tuple[Any, ...], _Fitting] = {}

    def of(self, event: Event, path: str, facts: tuple[str, ...], age: int) -> list[int]:
        """In order, the numbers of the rules that fit the event and may cover its path."""
        size = event["size"]
        shape = (
            event["event"],
            event["type"],
            self._extension(path),
            facts,
            "changed" in event and tuple(event["changed"]),
            None if size is None else bisect_right(self._sizes, size),
            bisect_right(self._ages, age) if self._ages else None,
            event["uid"] if event["uid"] in self._uids else None,
        )
        anywhere, by_clue = self._shapes.get(shape) or self._learn(shape, subject_of(event, path, facts, age))
        if not by_clue:
            return anywhere
        clued = [by_clue[clue] for clue in self._clues.found_in(path) if clue in by_clue]
        return sorted(set(anywhere).union(*clued)) if clued else anywhere

    def _learn(self, shape: tuple[Any, ...], subject: Subject) -> _Fitting:
        if len(self._shapes) >= MAX_CACHED_SHAPES:
            self._shapes.clear()
        fitting = _Fitting([], {})
        for number, matcher in enumerate(self._matchers):
            # Counting every file of a first scan would only push out the paths that do change.
            if subject.kind == "baseline" and matcher.rule.more_than and matcher.rule.per != "root":
                continue
            if matcher.fits(subject):
                paths = matcher.rule.paths
                clues = {self._clues.of_pattern[line] for line in paths or () if line[0] != "!"}
                if paths is None or "" in clues:
                    fitting.anywhere.append(number)
                else:
                    for clue in clues:
                        fitting.by_clue.setdefault(clue, []).append(number)
        self._shapes[shape] = fitting
        return fitting

    def _extension(self, path: str) -> str:
        """The longest that any rule lists, or empty."""
        if self._compound and (lower := path.lower()).endswith(self._compound):
            return max(filter(lower.endswith, self._compound), key=len)
        last = path[path.rfind(".") :].lower()
        return last if last in self._extensions else ""


def subject_of(event: Event, path: str, facts: tuple[str, ...], age: int) -> Subject:
    changed = tuple(event.get("changed", ()))
    return Subject(event["event"], event["type"], path, event["size"], event["uid"], age, changed, facts)


def _steps(bounds: list[tuple[int | None, int | None]]) -> list[int]:
    """The values at which some bound begins or ends to hold."""
    lower = {least for least, _ in bounds if least is not None}
    return sorted(lower | {most + 1 for _, most in bounds if most is not None})
