"""The conditions `when` and `except_when`, and the facts that they can name."""

from collections.abc import Iterable
from typing import NamedTuple

from compsuite.config.base_condition import FILE_TYPES, Facts, ListCondition, PossibleEvents, Subject
from compsuite.config.values import keywords
from compsuite.records.events import FILE_EVENTS
from compsuite.records.fields import Event


class Fact(NamedTuple):
    """How a fact is worded, and where it can hold. Lint warns of a rule that asks for it anywhere else."""

    words: str
    kinds: set[str]
    types: set[str]
    needs_content: bool = False
    """Whether it never holds for an empty file."""


_ANY_KIND, _ANY_TYPE = set(FILE_EVENTS), set(FILE_TYPES)
_PRESENT = _ANY_KIND - {"deleted"}

FACTS = {
    "outside-root": Fact("the link leads out of every root", _PRESENT, {"symlink"}),
    "unreadable": Fact("it cannot be read", _PRESENT, _ANY_TYPE),
    "unhashed": Fact("it is too large to hash", _PRESENT, {"file"}, needs_content=True),
    "transient": Fact("it came and went before it could be read", {"created", "deleted"}, {"file", "dir"}),
    "growing": Fact("it is still being written", _PRESENT, {"file"}),
    "rewritten": Fact("its old bytes were overwritten or cut off", {"modified"}, {"file"}),
    "executable-content": Fact(
        "its content is a program (ELF, PE or Mach-O)", _ANY_KIND, {"file"}, needs_content=True
    ),
    "script": Fact("it starts with #!", _ANY_KIND, {"file"}, needs_content=True),
    "world-writable": Fact("anyone may write to it", _ANY_KIND, _ANY_TYPE - {"symlink"}),
    "setuid": Fact("it is setuid or setgid", _ANY_KIND, {"file"}),
    "backdated": Fact("its modification time did not advance", {"modified"}, {"file"}),
    "was-complete": Fact("it was already recorded as complete", {"modified", "moved"}, {"file"}),
    "flag-removed": Fact(
        "its immutable or append-only flag was removed", {"modified", "deleted"}, {"file", "dir"}
    ),
    "capability": Fact("it has a file capability", _ANY_KIND, {"file"}),
    "new-capability": Fact("it has a new or changed file capability", {"created", "modified"}, {"file"}),
}

MODIFICATION_FACTS = {
    name for name, fact in FACTS.items() if "modified" in fact.kinds and "created" not in fact.kinds
}
"""The facts that a `modified` event can have, and a `created` event cannot."""


class FactCondition(ListCondition):
    """The facts that the watcher found for the event."""

    keys = ("when", "except_when")
    value_type = keywords(FACTS)
    is_evidence = True

    @staticmethod
    def read(event: Event, path: str, facts: Facts, age: int) -> Facts:
        return facts

    def any_item_matches(self, reading: Facts) -> bool:
        return any(name in reading for name in self.value)

    def describe(self, subject: Subject) -> str:
        words = [FACTS[name].words for name in self.value if name in subject.facts]
        return "; ".join(words) or "that is not the case"

    def reason(self, subject: Subject) -> Iterable[str]:
        if self.negated:
            return ()  # That an event was not exempt says little about why the rule matched.
        error = "unreadable" in self.value and subject.event.get("error")
        return (self.describe(subject), error) if error else (self.describe(subject),)

    def contradictions(self, possible: PossibleEvents) -> Iterable[str]:
        if self.negated:
            return
        rule = self.rule
        names = [name for name in self.value if name not in rule.get("except_when", ())]
        facts, either = [FACTS[name] for name in names], " or ".join(names)
        if not facts:
            yield "each fact in when is also in except_when"
        if not any(fact.kinds & possible.kinds and fact.types & possible.types for fact in facts):
            yield f"{either} never holds for the events and types that its other conditions leave"
        if rule.get("max_size") == 0 and all(fact.needs_content for fact in facts):
            yield f"{either} never holds for an empty file"
        if names == ["transient"] and ("min_size" in rule or "max_size" in rule or rule.get("min_age")):
            yield "a transient file has no size and no age"
