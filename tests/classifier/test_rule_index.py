"""The short cuts that make many rules cheap never change a verdict."""

import random

from compsuite.classifier.classifier import Classifier
from compsuite.classifier.explanation import Explainer
from compsuite.classifier.shortlist import subject_of
from compsuite.config.model import Config
from compsuite.config.rules import BUILT_IN
from compsuite.state.state import State
from tests.support.rules import rule

NAMES = ["a", "ab", "b c", "a.gz", "a.tar.gz", "B.TXT", "[a]", "*", "r", "é"]
PARTS = [*NAMES, "**", "a*", "?b", "[ab]*", "*.gz", r"\[a\]", r"\*", "[!a]", "[]a]b", " a"]


def pattern(chance):
    body = "/".join(chance.choices(PARTS, k=chance.randint(1, 2)))
    return chance.choice(["", "", "r/", "/r/", "**/", "!"]) + body + chance.choice(["", "", "/", " "])


def conditions(chance):
    every = {
        "paths": [pattern(chance) for _ in range(chance.randint(1, 3))],
        "except_paths": [pattern(chance)],
        "events": [chance.choice(["created", "modified"])],
        chance.choice(["extensions", "except_extensions"]): [chance.choice(["gz", "tar.gz", "txt"])],
        chance.choice(["min_size", "max_size"]): chance.randrange(4),
        chance.choice(["min_age", "max_age"]): chance.randrange(4),
        "except_owners": [chance.randrange(2)],
        "changed": [chance.choice(["mode", "content"])],
        chance.choice(["when", "except_when"]): ["script"],
    }
    return {key: value for key, value in every.items() if chance.random() < (0.9 if key == "paths" else 0.25)}


def test_the_classifier_agrees_with_trying_every_rule():
    chance, winners = random.Random(6), set()
    for _ in range(40):
        rules = [rule(f"r{n}", chance.choice(["Warning", "Error"]), **conditions(chance)) for n in range(8)]
        rules += [{"name": name, "enabled": False} for name in BUILT_IN if name != "classifier-failed"]
        config = Config.model_validate({"watch": {"roots": ["/srv/r"]}, "rules": rules})
        classifier, explainer = Classifier(config, State(), lambda: 0), Explainer(config, [])
        for _ in range(150):
            path = "/srv/r/" + "/".join(chance.choices(NAMES, k=chance.randint(1, 3)))
            event = {"event": "created", "type": chance.choice(["file", "dir"]), "path": path}
            event |= {"size": chance.choice([None, 0, 1, 2, 3]), "uid": chance.randrange(3)}
            if chance.random() < 0.5:
                event |= {"event": "modified", "changed": [chance.choice(["mode", "content"])]}
            about = event, path, chance.choice([(), ("script",)]), chance.randrange(5)
            winner = classifier.file_record(*about)["detail"]
            assert winner == explainer.verdict(subject_of(*about))["rule"], (about, rules)
            winners.add(winner)
    assert len(winners) == 9
