"""`Condition`, the interface of a rule condition, and the two shapes that most conditions have.

The conditions themselves are in `conditions.py`, which also says how to add one.
"""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from compsuite.records.fields import Event

FILE_TYPES = ("file", "dir", "symlink", "fifo", "socket", "device")

Facts = tuple[str, ...]
"""The names of the facts that hold for an event, such as `script`."""

RuleData = dict[str, Any]
"""A rule as plain data, with only the keys that it sets. The ledger records rules in this form."""

Reader = Callable[[Event, str, Facts, int], Any]
"""Takes the fields of a `Subject`, and returns a *reading*: the one hashable value that a condition tests.

The fields are passed one by one because building a `Subject` for every file would cost too much."""


class Subject(NamedTuple):
    """A file event, with all else that a rule can ask about it."""

    event: Event
    path: str
    facts: Facts
    age: int
    """The file's age in seconds."""


@dataclass
class PossibleEvents:
    """The kinds of event and the types of file that a rule could still match. Lint narrows them down."""

    kinds: set[str]
    types: set[str]


class Condition(ABC):
    """One condition of one rule, such as `min_size = 1000`.

    A subclass covers all the keys that look at the same part of an event, such as `min_size` and `max_size`.

    A test has two steps: `read` takes a value from the event, and `holds` judges that value and sees nothing
    else. The classifier caches its results under the values that were read, so a condition cannot depend on
    anything that is missing from the cache key.
    """

    keys: ClassVar[tuple[str, ...]]
    """The config keys, each of which is a condition of this class."""
    value_type: ClassVar[Any]
    """The pydantic type that parses and validates the value of each of `keys`."""
    options: ClassVar[dict[str, Any]] = {}
    """Further config keys that only qualify the condition, with their pydantic types."""
    keeps_count: ClassVar[bool] = False
    """Whether earlier events matter too. If so, `holds` says only whether this event is counted."""
    is_evidence: ClassVar[bool] = False
    """Whether its `reason` says something new about the event.

    If not, it only restates the rule, and is left out when the rule has a `description`.
    """

    def __init__(self, key: str, rule: RuleData, roots: Sequence[str] = ()) -> None:
        self.key = key
        self.value = rule[key]
        self.rule = rule
        self.roots = roots
        self.negated = key.startswith("except_")

    @classmethod
    def is_set(cls, key: str, rule: RuleData) -> bool:
        """Whether the rule has the condition `key`."""
        return key in rule

    @classmethod
    def config_errors(cls, rule: RuleData) -> Iterable[str]:
        """The reasons to refuse a rule whose values are valid one by one, but not together."""
        return ()

    @staticmethod
    @abstractmethod
    def read(event: Event, path: str, facts: Facts, age: int) -> Any:
        """Return the hashable value that `holds` judges.

        Every event has `event`, `type`, `size` and `uid`. Any other field may be missing, as it is from the
        event that `explain` makes up.
        """

    @classmethod
    def cache_reader(cls, values: list[Any]) -> Reader:
        """Return the reader for this class's part of the cache key. `values` are those of all the rules.

        `read` is always correct. Override this only if `read` has so many results that the cache would seldom
        hit, and then replace each reading with one that `holds` judges the same for all of `values`.
        """
        return cls.read

    @abstractmethod
    def holds(self, reading: Any) -> bool:
        """Whether the condition holds for an event with this reading."""

    @abstractmethod
    def describe(self, subject: Subject) -> str:
        """Say what the condition finds in the event, whether it holds or not. `explain` prints this."""

    def reason(self, subject: Subject) -> Iterable[str]:
        """The phrases that the condition adds to the `reason` of an event that its rule has won."""
        return (self.describe(subject),)

    @abstractmethod
    def covers(self, other: RuleData) -> bool:
        """Whether the condition surely holds for every event that the rule `other` matches.

        If a changed Error rule does not cover its old version, the change is reported as `coverage-reduced`.
        """

    def contradictions(self, possible: PossibleEvents) -> Iterable[str]:
        """Remove from `possible` what the condition rules out. If the rule can never match, say why."""
        return ()


class ListCondition(Condition):
    """A list that holds if any item matches, or under a key that starts with `except_`, if none does."""

    def holds(self, reading: Any) -> bool:
        return self.any_item_matches(reading) != self.negated

    def any_item_matches(self, reading: Any) -> bool:
        return reading in self.value

    def covers(self, other: RuleData) -> bool:
        if self.negated:
            return self.includes(other.get(self.key) or [], self.value)
        return other.get(self.key) is not None and self.includes(self.value, other[self.key])

    @staticmethod
    def includes(more: list[Any], fewer: list[Any]) -> bool:
        """Whether the list `more` surely matches all that the list `fewer` does."""
        return set(fewer) <= set(more)


class RangeCondition(Condition):
    """An inclusive bound on a whole number. `keys` are the lower bound and the upper bound, in that order.

    A reading of None means that the number is not known. It is within no bound.
    """

    @classmethod
    def config_errors(cls, rule: RuleData) -> Iterable[str]:
        lower, upper = cls.keys
        if lower in rule and upper in rule and rule[lower] > rule[upper]:
            yield f"{lower} must not be larger than {upper}"

    @classmethod
    def cache_reader(cls, values: list[int]) -> Reader:
        """Replace each number with one that stands for all numbers between the same two bounds."""
        starts = sorted({start for bound in values for start in (bound, bound + 1)})
        representatives, read = [starts[0] - 1, *starts], cls.read

        def read_rounded(event: Event, path: str, facts: Facts, age: int) -> int | None:
            number = read(event, path, facts, age)
            return None if number is None else representatives[bisect_right(starts, number)]

        return read_rounded

    def holds(self, reading: int | None) -> bool:
        if reading is None:
            return False
        return bool(self.value <= reading if self.key == self.keys[0] else self.value >= reading)

    def covers(self, other: RuleData) -> bool:
        return self.holds(other.get(self.key))
