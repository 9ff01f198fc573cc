"""What must hold for every rule condition, so that a new one cannot be added by halves."""

import itertools

import pytest

from compsuite.config.base_condition import Condition, Subject
from compsuite.config.conditions import CONDITION_FIELDS, CONDITIONS, conditions_of
from compsuite.config.rules import Rule, RuleSettings
from compsuite.records.events import FILE_EVENTS
from tests.support.rules import rule

# For each key, values from the one that matches most to the one that matches least.
EXAMPLES = {
    "events": [["created", "moved"], ["moved"]],
    "types": [["file", "dir"], ["dir"]],
    "paths": [["*.gz", "*.txt"], ["*.gz"]],
    "except_paths": [["*.gz"], ["*.gz", "*.txt"]],
    "extensions": [["tar.gz", "gz"], ["tar.gz"]],
    "except_extensions": [["tar.gz"], ["tar.gz", "gz"]],
    "min_size": [1, 3],
    "max_size": [3, 1],
    "changed": [["mode", "content"], ["mode"]],
    "except_owners": [[0], [0, 1]],
    "programs": [["/usr/*/sed", "/usr/bin/dpkg"], ["/usr/bin/dpkg"]],
    "except_programs": [["/usr/bin/dpkg"], ["/usr/bin/dpkg", "/usr/*/sed"]],
    "started_by": [["/usr/*/sed", "/usr/bin/dpkg"], ["/usr/bin/dpkg"]],
    "except_started_by": [["/usr/bin/dpkg"], ["/usr/bin/dpkg", "/usr/*/sed"]],
    "users": [["root", 7], ["root"]],
    "except_users": [["root"], ["root", 7]],
    "min_age": [1, 3],
    "max_age": [3, 1],
    "when": [["script", "setuid"], ["script"]],
    "except_when": [["script"], ["script", "setuid"]],
    "more_than": [0, 5],
    "silent_seconds": [5, 60],
}
DPKG = {"uid": 0, "user": "root", "login_uid": None, "login": None, "exe": "/usr/bin/dpkg"}
SED = DPKG | {"login_uid": 7, "exe": "/usr/bin/sed"}
ACTORS = {0: {"actors": [DPKG]}, 1: {"actors": [SED]}, 2: {"actors": [DPKG, SED], "actors_incomplete": True}}
SUBJECTS = [
    Subject(
        {"event": kind, "type": type_, "size": size, "uid": size, "changed": changed} | ACTORS.get(size, {}),
        path,
        facts,
        size or 0,
    )
    for kind, type_, size, path, (changed, facts) in itertools.product(
        FILE_EVENTS,
        ["file", "dir"],
        [None, *range(6)],
        ["/r/a.TAR.gz", "/r/a.gz", "/r/a.txt", "/r/a.gz/b"],
        [([], ()), (["mode"], ("script",)), (["content"], ("setuid",))],
    )
]
every_key = pytest.mark.parametrize("key", [key for condition in CONDITIONS for key in condition.keys])


def examples(key):
    """The wide and the narrow example of a condition, validated as in a config."""
    options = {"within_seconds": 60} if key == "more_than" else {}
    rules = (Rule.model_validate(rule(**{key: value}, **options)) for value in EXAMPLES[key])
    return [condition for it in rules for condition in conditions_of(it.as_data(), ["/r"])]


def subclasses(parent):
    return {it for child in parent.__subclasses__() for it in (child, *subclasses(child))}


def test_every_condition_is_listed_and_its_keys_are_the_fields_of_a_rule():
    assert {it for it in subclasses(Condition) if hasattr(it, "keys")} == set(CONDITIONS)
    assert list(Rule.model_fields) == [*RuleSettings.model_fields, *CONDITION_FIELDS]


@every_key
def test_a_reading_for_the_cache_is_judged_like_the_exact_one(key):
    conditions = examples(key)
    read_for_cache = conditions[0].cache_reader([condition.value for condition in conditions])
    results = set()
    for condition, subject in itertools.product(conditions, SUBJECTS):
        holds = condition.holds(condition.read(*subject))
        assert condition.holds(read_for_cache(*subject)) == holds, subject
        assert condition.describe(subject)
        results.add(holds)
    assert results == {True, False}


@every_key
def test_a_condition_covers_itself_and_a_narrower_one_but_not_a_wider_one(key):
    wide, narrow = examples(key)
    assert wide.covers(wide.rule) and wide.covers(narrow.rule)
    assert not narrow.covers(wide.rule) and not narrow.covers(rule())
    for subject in SUBJECTS:
        assert wide.holds(wide.read(*subject)) or not narrow.holds(narrow.read(*subject)), subject
