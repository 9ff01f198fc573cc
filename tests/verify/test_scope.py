"""`--files` must take the same paths for watched as the writer does."""

from itertools import permutations, product

from compsuite.paths.patterns import Patterns
from compsuite.verify.scope import WatchScope
from tests.verify.checks import check
from tests.verify.forger import ROOT, classify, record

LINES = [
    "*",
    "!*/",
    "*.tmp",
    "a/",
    "!a",
    "!a/x.tmp",
    "outputs/a/**",
    "**/a/**/",
    "/outputs/a",
    "!outputs",
    "**",
]
NAMES = ["a", "x.tmp", "y.tmp\n"]


def test_the_verifier_and_the_writer_ignore_the_same_paths():
    paths = ["/".join([ROOT, *names]) for depth in (1, 2, 3) for names in product(NAMES, repeat=depth)]
    for lines in permutations(LINES, 2):
        writer, scope = (
            Patterns(lines, [ROOT]),
            WatchScope({"watch": {"roots": [ROOT], "ignore": list(lines)}}),
        )
        for path, is_folder in product(paths, (False, True)):
            assert scope.has(path, is_folder) is not writer.match(path, is_folder), (lines, path, is_folder)


def test_a_reload_forgets_the_events_before_it_in_its_own_commit(forger):
    forger.config["watch"]["ignore"] = ["*.tmp"]
    forger.commit(classify("a.tmp", type="file"), record("RUN", None, "reload", config=forger.config))
    assert check(forger, files=True).failures == []
