"""The built-in rules, and how a user's rules combine with them."""

import pytest

from compsuite import Severity, should_escalate
from tests.classifier.failing import record_unclassifiable_event


def verdicts(site):
    return {e["path"].removeprefix(f"{site.root}/"): (e["severity"], e["rule"]) for e in site.events()}


def test_should_escalate_is_true_only_for_errors():
    assert [should_escalate(severity) for severity in Severity] == [False, False, True]


def test_built_in_rules_give_their_severities_and_only_errors_escalate(site):
    site.configure(watch={"max_hash_gib": 1e-6})
    expected = {
        "call.WAV": ("Normal", "default"),
        "run.SH": ("Error", "forbidden-extension"),
        "notes.docx": ("Warning", "unexpected-extension"),
        "README": ("Warning", "unexpected-extension"),
    }
    for name in expected:
        site.write(name)
    site.write("empty.txt", "")
    site.write("empty.exe", "")
    site.write("big.wav", "x" * 2000)
    (site.root / "folder.sh").mkdir()
    (site.root / "link.txt").symlink_to("../config")
    assert site.scan() == {"Normal": 2, "Warning": 4, "Error": 3}
    assert verdicts(site) == expected | {
        "empty.txt": ("Warning", "empty-file"),
        "empty.exe": ("Error", "forbidden-extension"),
        "big.wav": ("Warning", "unhashed"),
        "folder.sh": ("Normal", "default"),
        "link.txt": ("Error", "outside-root"),
    }
    assert site.events(rule="unhashed")[0]["sha256"] is None
    assert site.escalations() == [
        f'{e["ts"]} ERROR {e["rule"]} baseline "{e["path"]}" "{e["reason"]}" id={e["id"]}'
        for e in site.events(severity="Error")
    ]
    (site.root / "run.SH").unlink()
    site.scan()
    assert verdicts(site)["run.SH"] == ("Warning", "deletion")


def test_the_eleventh_modification_in_a_minute_is_frequent(site):
    site.write("a.txt")
    daemon = site.start()
    for number in range(11):
        site.write("a.txt", str(number))
        daemon.settle()
    assert [event["rule"] for event in site.events(event="modified")] == ["default"] * 10 + [
        "frequent-modification"
    ]


def test_a_users_rules_join_and_change_the_built_in_ones(site):
    site.configure(
        rules=[
            {"name": "forbidden-extension", "except_paths": ["outputs/tools/"]},
            {"name": "unexpected-extension", "enabled": False},
            {"name": "large", "severity": "warning", "min_size": 10, "max_size": 20},
            {"name": "final", "severity": "error", "paths": ["outputs/**/*.wav"]},
            {"name": "later", "severity": "error", "extensions": ["wav"]},
        ]
    )
    for name, size in {"tools/a.sh": 1, "b.sh": 1, "c.txt": 10, "d.txt": 21, "e/f.wav": 10}.items():
        site.write(name, "x" * size)
    site.scan()
    assert {name: rule for name, (_, rule) in verdicts(site).items() if rule != "default"} == {
        "b.sh": "forbidden-extension",
        "c.txt": "large",
        "e/f.wav": "final",
    }


def test_a_failing_classifier_is_an_error_and_the_event_is_kept(site):
    record_unclassifiable_event(site.start(), site.root / "a.txt")
    assert verdicts(site) == {"a.txt": ("Error", "classifier-failed")}
    assert len(site.escalations()) == 1


@pytest.mark.parametrize(("severity", "escalations"), [("Warning", 0), ("Error", 1)])
def test_a_rule_may_raise_a_system_event(site, severity, escalations):
    site.configure(rules=[{"name": "checkpoint-missing", "severity": severity}])
    site.scan()
    (site.logs / ".state.json").unlink()
    site.scan()
    assert (site.events()[0]["severity"], len(site.escalations())) == (severity, escalations)
