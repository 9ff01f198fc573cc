"""The rule index, which makes many rules cheap, never changes a verdict."""

import random

from compsuite.classifier.classifier import Classifier
from compsuite.classifier.explanation import Explainer
from compsuite.config.base_condition import Subject
from compsuite.config.model import Config
from compsuite.config.rules import BUILT_IN
from compsuite.state.state import State
from tests.support.rules import rule

NAMES = ["a", "ab", "b c", "a.gz", "a.tar.gz", "B.TXT", "[a]", "*", "r", "é"]
PARTS = [*NAMES, "**", "a*", "?b", "[ab]*", "*.gz", r"\[a\]", r"\*", "[!a]", "[]a]b", " a"]


def random_pattern(rng):
    body = "/".join(rng.choices(PARTS, k=rng.randint(1, 2)))
    return rng.choice(["", "", "r/", "/r/", "**/", "!"]) + body + rng.choice(["", "", "/", " "])


def random_conditions(rng):
    every = {
        "paths": [random_pattern(rng) for _ in range(rng.randint(1, 3))],
        "except_paths": [random_pattern(rng)],
        "events": [rng.choice(["created", "modified"])],
        rng.choice(["extensions", "except_extensions"]): [rng.choice(["gz", "tar.gz", "txt"])],
        rng.choice(["min_size", "max_size"]): rng.randrange(4),
        rng.choice(["min_age", "max_age"]): rng.randrange(4),
        "except_owners": [rng.randrange(2)],
        "changed": [rng.choice(["mode", "content"])],
        rng.choice(["when", "except_when"]): ["script"],
    }
    return {key: value for key, value in every.items() if rng.random() < (0.9 if key == "paths" else 0.25)}


def test_the_classifier_agrees_with_trying_every_rule():
    rng, winners = random.Random(6), set()
    for _ in range(40):
        rules = [rule(f"r{n}", rng.choice(["Warning", "Error"]), **random_conditions(rng)) for n in range(8)]
        rules += [{"name": name, "enabled": False} for name in BUILT_IN if name != "classifier-failed"]
        config = Config.model_validate({"watch": {"roots": ["/srv/r"]}, "rules": rules})
        classifier, explainer = Classifier(config, State(), lambda: 0), Explainer(config, [])
        for _ in range(150):
            path = "/srv/r/" + "/".join(rng.choices(NAMES, k=rng.randint(1, 3)))
            event = {"event": "created", "type": rng.choice(["file", "dir"]), "path": path}
            event |= {"size": rng.choice([None, 0, 1, 2, 3]), "uid": rng.randrange(3)}
            if rng.random() < 0.5:
                event |= {"event": "modified", "changed": [rng.choice(["mode", "content"])]}
            subject = Subject(event, path, rng.choice([(), ("script",)]), rng.randrange(5))
            expected = explainer.verdict(subject)
            winner = classifier.file_record(*subject)["detail"]
            for key in ("rule", "reason", "matched"):
                assert event.get(key) == expected.get(key), (subject, rules)
            winners.add(winner)
    assert len(winners) == 9
