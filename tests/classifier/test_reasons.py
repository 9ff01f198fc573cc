"""What a reason says, a rule's description, and the other rules that matched."""

import os

import pytest

from compsuite import load_config
from compsuite.classifier.classifier import Classifier
from compsuite.config.compare import config_event
from compsuite.config.model import Config
from compsuite.errors import UsageError
from compsuite.state.state import State
from tests.support.actors import ALICE, BOB
from tests.support.rules import ELF, RECIPES, at, command, objects, rule, scan_at

FINAL = rule("final", paths=["*.wav"], min_age="4h", description="recordings are final after 4 h")


def classify(fields, *rules):
    config = Config.model_validate({"watch": {"roots": ["/r"]}, "rules": list(rules)})
    event = {"severity": "", "rule": "", "reason": ""}
    event |= {"event": "modified", "path": "/r/a.wav", "type": "file", "size": 9, "mode": "0644"}
    event |= {"uid": 7, "gid": 8, "source": "event", "state": {}} | fields
    return Classifier(config, State(), lambda: 0).file_record(event, event["path"], (), 10**6)["event"]


@pytest.mark.parametrize(
    ("fields", "what"),
    [
        (
            {"changed": ["content", "mtime"], "actors": [ALICE]},
            "content changed by alice (as root) with /usr/bin/sed",
        ),
        (
            {"changed": ["owner"], "previous_uid": 0, "previous_gid": 0, "actors": [BOB]},
            "owner changed from uid 0 to uid 7 by bob with /usr/bin/cp, group from gid 0 to gid 8",
        ),
        ({"changed": ["owner"], "previous_gid": 0}, "group changed from gid 0 to gid 8"),
        ({"changed": ["content"], "previous_size": 0}, "content changed, size from 0 to 9 bytes"),
        ({"changed": ["xattrs", "mtime"]}, "extended attributes or ACL changed, modification time changed"),
        (
            {"changed": ["mode", "written"], "previous_mode": "0600"},
            "written to and put back as it was, mode from 0600 to 0644",
        ),
        (
            {"changed": ["content"], "type": "symlink", "link_target": "b", "previous_size": 3},
            "link target changed to b",
        ),
        ({"event": "deleted", "type": "dir", "actors": [BOB]}, "folder deleted by bob with /usr/bin/cp"),
        ({"event": "moved", "previous_path": "/r/b.wav"}, "file renamed from b.wav"),
        ({"event": "moved", "previous_path": "/r/d/a.wav"}, "file moved from /r/d/a.wav"),
        ({"event": "baseline"}, "file found when watching began"),
    ],
)
def test_a_reason_says_what_happened_and_then_why_it_matters(fields, what):
    assert classify(fields, FINAL)["reason"] == f"{what}; recordings are final after 4 h"


def test_without_a_description_the_conditions_say_why():
    reason = classify({"event": "deleted"}, FINAL | {"description": ""})["reason"]
    assert (
        reason
        == "file deleted; it is 11.6 days old, and the rule applies from 4.0 hours; the rule covers *.wav"
    )
    reason = classify({"event": "deleted"}, rule("kept", min_age="4h", max_age="90d"))["reason"]
    assert reason == "file deleted; it is 11.6 days old, and the rule applies from 4.0 hours up to 90.0 days"


def test_a_normal_event_stays_short():
    fields = {"changed": ["mode"], "previous_mode": "0600", "actors": [ALICE]}
    assert classify(fields)["reason"] == "no rule matched"
    event = classify(fields, rule("a", "Normal"), rule("b", "Normal"))
    assert event["reason"] == "it was modified" and "matched" not in event


def test_long_names_and_many_rules_push_nothing_out_of_a_reason():
    actors = [ALICE | {"exe": "/" + str(number) * 4000} for number in range(9)]
    fields = {"event": "moved", "previous_path": "/r/" + "d/" * 2000 + "a.wav", "actors": actors}
    others = [rule(f"{number:064}") for number in range(50)]
    event = classify(fields, FINAL | {"description": "x" * 500}, *others)
    assert len(event["reason"]) < 2000 and len(event["matched"]) == 51 and list(event)[-1] == "state"
    for part in ("/a.wav by alice", "x" * 500, "Error rules 000", "and 45 more"):
        assert part in event["reason"]


def test_real_changes_give_the_old_and_new_values(site):
    site.configure(rules=[rule(events=["modified"], description="these files\n  are final")])
    edited, replaced, older = site.write("a.txt"), site.write("b.txt"), site.write("c.txt", "older")
    edited.chmod(0o640)
    daemon = site.start()
    older.rename(replaced)
    daemon.settle()
    daemon.stop()
    edited.write_text("new")
    edited.chmod(0o600)
    site.scan()
    assert [event["reason"] for event in site.events(severity="Error")] == [
        "file renamed from c.txt, in place of another: content changed, size from 8 to 5 bytes;"
        " these files are final",
        "content changed, size from 8 to 3 bytes, mode from 0640 to 0600; these files are final",
    ]


def test_a_setuid_program_names_both_rules_and_log_finds_it_by_either(site):
    site.write("tool", ELF).chmod(0o4755)
    site.write("only.txt").chmod(0o4644)
    site.write("plain.txt")
    site.scan()
    (event,) = site.events(rule="executable-content")
    assert event["matched"] == ["executable-content", "setuid", "unexpected-extension"]
    assert event["reason"].endswith("; it also matches the Error rule setuid")
    assert "matched" not in site.events(rule="setuid")[0]
    names = [os.path.basename(it["path"]) for it in objects("log", "--matched", "setuid")]
    assert sorted(names) == ["only.txt", "tool"]
    assert len(objects("log", "--rule", "setuid")) == 1
    assert "matched=executable-content,setuid," in command("log", "--matched", "unexpected-extension").output
    assert objects("explain", "outputs/tool")[0]["matched"] == event["matched"]


def test_a_description_is_added_to_a_system_event_and_a_silence(site):
    site.configure(
        rules=[*RECIPES["A silent feed"], {"name": "test-alert", "description": "see the runbook"}]
    )
    scan_at(site, "2030-01-01 10:00")
    scan_at(site, "2030-01-01 12:00")
    with at("2030-01-01 12:01"):
        command("test-alert")
    reasons = [event["reason"].rpartition("; ")[2] for event in site.events(severity="Error")]
    assert reasons == ["calls may be going unrecorded", "see the runbook"]


def test_a_built_in_rule_that_looks_for_something_else_loses_its_description():
    other = {"name": "forbidden-extension", "extensions": [".wav"]}
    assert classify({"event": "created"}, other)["reason"] == "file created; extension .wav is forbidden"
    narrowed = {"name": "deletion", "paths": ["*.wav"]}
    assert classify({"event": "deleted"}, narrowed)["reason"] == "file deleted; data may have been lost"


def test_a_description_that_is_too_long_is_refused(site):
    site.configure(rules=[rule(description="x" * 501)])
    with pytest.raises(UsageError, match=r"description.*500"):
        load_config(site.config)


def test_descriptions_reduce_no_coverage_and_the_built_in_ones_are_no_change():
    def effective(*rules):
        return Config.model_validate({"rules": list(rules)}).effective()

    before_upgrade = effective(FINAL)
    for each in before_upgrade["rules"][:-1]:
        each.pop("description", None)
    assert config_event(before_upgrade, effective(FINAL)) is None
    for changed in (FINAL | {"description": "other"}, FINAL | {"description": "", "name": "renamed"}):
        assert config_event(before_upgrade, effective(changed)).rule == "config-changed"
