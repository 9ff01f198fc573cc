"""Rules that depend on earlier events: rates and silences."""

import os
import shutil

import pytest

from compsuite import load_config
from compsuite.classifier.lint import lint_rules
from compsuite.classifier.rates import MAX_REMEMBERED_EVENTS, PathRates
from compsuite.config.conditions import RateCondition
from compsuite.state.rates import RuleCounters
from tests.support.rules import RECIPES, at, command, errors, objects, recorded, rule, scan_at

MASS = rule("mass", events=["deleted"], types=["file"], more_than=3, within_seconds=60, per="root")
FEED = RECIPES["A silent feed"]


def fill(site, *folders, count=5):
    for folder in folders:
        for number in range(count):
            site.write(f"{folder}/{number}.txt")


def test_the_recipe_gives_one_error_for_each_kind_and_root_while_stopped(site):
    site.configure(rules=RECIPES["Mass deletion or rewrite"])
    fill(site, "a", "../voice_logs/a", "b", count=110)
    site.scan()
    shutil.rmtree(site.root / "a")
    shutil.rmtree(site.other_root / "a")
    for path in (site.root / "b").iterdir():
        path.write_text("encrypted")
    site.scan()
    assert sorted(error.split()[2] for error in errors(site)) == [*["mass-deletion"] * 2, "mass-rewrite"]
    assert len(site.events(event="deleted")) == 222


def test_an_episode_outlasts_a_reload_a_crash_and_a_lost_checkpoint_and_then_ends(site):
    site.configure(rules=[MASS])
    fill(site, *"abcde")
    with at("2030-01-01 12:00") as clock:
        daemon = site.start()
        shutil.rmtree(site.root / "a")
        daemon.settle()
        site.configure(rules=[MASS, rule(extensions=["zip"])])
        daemon.reload()
        clock.tick(40)
        shutil.rmtree(site.root / "b")
        daemon.settle()
        daemon.kill()
        clock.tick(40)
        shutil.rmtree(site.root / "c")
        site.scan()
        (site.logs / ".state.json").unlink()
        clock.tick(40)
        shutil.rmtree(site.root / "d")
        site.scan()
        assert len(errors(site)) == 1
        clock.tick(61)
        shutil.rmtree(site.root / "e")
        site.scan()
    assert [error.split("/")[0] for error in errors(site)] == ["deleted a", "deleted e"]


def test_only_matching_events_within_the_time_count_and_a_restart_forgets_none(site):
    site.configure(rules=[MASS])
    fill(site, "a", count=7)
    scan_at(site, "2030-01-01 12:00")
    for moment, numbers, fired in (("12:01:00", "012", 0), ("12:03:00", "345", 0), ("12:03:30", "6", 1)):
        for number in numbers:
            (site.root / f"a/{number}.txt").unlink()
        site.write(f"{numbers}.txt")
        scan_at(site, f"2030-01-01 {moment}")
        assert len(errors(site)) == fired


def test_all_that_a_slow_first_scan_finds_counts_as_one_moment(site):
    site.configure(rules=[MASS | {"within_seconds": 1e-6}])
    fill(site, "a", count=50)
    site.scan()
    shutil.rmtree(site.root / "a")
    site.scan()
    assert len(errors(site)) == 1


def test_a_clock_that_steps_back_does_not_mute_the_next_episode(site):
    site.configure(rules=[MASS])
    fill(site, "a", "b")
    scan_at(site, "2030-01-01 12:00")
    for folder, moment in (("a", "12:00"), ("b", "06:00")):
        shutil.rmtree(site.root / folder)
        scan_at(site, f"2030-01-01 {moment}")
    assert len(site.events(rule="mass")) == 2


def test_an_episode_is_not_used_up_by_an_event_that_a_more_severe_rule_wins(site):
    site.configure(rules=[MASS | {"severity": "Warning", "events": ["baseline"], "more_than": 0}])
    site.write("a.sh")
    site.write("d/b.txt")
    site.scan()
    assert errors(site) == ["baseline a.sh forbidden-extension"]
    assert recorded(site, severity="Warning") == ["baseline d/b.txt mass"]


def test_a_warning_on_a_rate_fires_beside_the_built_in_rule_on_deletions(site):
    site.configure(rules=[MASS | {"severity": "Warning"}])
    fill(site, "a")
    site.scan()
    shutil.rmtree(site.root / "a")
    site.scan()
    assert [event["matched"] for event in site.events(rule="mass")] == [["mass", "deletion"]]
    assert list(lint_rules(load_config(site.config))) == []


def test_the_mass_deletion_recipe_fires_beside_final_recordings_and_no_file_is_forgotten(site):
    site.configure(
        rules=RECIPES["Final recordings with a retention period"] + RECIPES["Mass deletion or rewrite"]
    )
    files = [site.write(f"../voice_logs/{number}.wav") for number in range(105)]
    site.scan()
    for file in files:
        file.unlink()
    site.scan()
    (mass,) = site.events(rule="mass-deletion")
    assert mass["matched"] == ["mass-deletion", "recordings-are-kept", "early-deletion"]
    assert mass["reason"].endswith("; it also matches the Error rule recordings-are-kept")
    assert len(site.escalations()) == 105
    for file in files:
        if file.name != os.path.basename(mass["path"]):
            file.write_text("content\n")
    assert f'{mass["path"]}" is missing; restore it' in command("drain").output
    statuses = {finding["rule"]: finding["status"] for finding in objects("findings")}
    assert statuses == {"recordings-are-kept": "review", "mass-deletion": "ready"}
    site.write(mass["path"])
    assert "0 of 1 Error tested; a person must judge" in command("drain").output


def test_a_rate_per_path_outlasts_a_reload(site):
    site.configure(rules=[rule(events=["modified"], more_than=1, within_seconds=600)])
    site.write("a.txt")
    daemon = site.start()
    for number in range(2):
        assert errors(site) == []
        site.write("a.txt", str(number))
        daemon.settle()
        daemon.reload()
    assert errors(site) == ["modified a.txt mine"]


def test_counters_stay_small():
    rule_counters, path_rates = RuleCounters(), PathRates()
    rate = RateCondition("more_than", rule(more_than=9, within_seconds=60))
    for number in range(30_000):
        counted = {"rule": "r", "root": "/r", "window": str(number // 10_000)}
        rule_counters.apply_counted([counted | {"since": number / 50 - 60, "at": number / 50}])
        path_rates.count(rate, f"/r/{number}", number / 50)
    _, burst = rule_counters.bursts.values()
    assert len(burst["slots"]) <= 201
    assert burst["total"] == pytest.approx(3000, rel=0.01)
    assert len(path_rates) == MAX_REMEMBERED_EVENTS // 10


def test_a_silence_fires_once_outlasts_restarts_and_is_armed_by_the_next_file(site):
    site.configure(rules=FEED)
    calls = site.other_root
    (calls / "call.tmp").write_text("audio")
    steps = [
        ("10:00", lambda: None, 0),
        ("10:50", lambda: (calls / "a.wav").write_text("audio"), 0),
        ("11:40", lambda: ((calls / "folder.wav").mkdir(), site.write("other.wav")), 0),
        ("11:45", lambda: (calls / "a.wav").rename(calls / "b.wav"), 0),
        ("11:51", lambda: (calls / "b.wav").unlink(), 1),
        ("14:00", lambda: (site.logs / ".state.json").unlink(), 1),
        ("16:00", lambda: (calls / "call.tmp").rename(calls / "c.wav"), 1),
        ("18:00", lambda: (calls / "c.wav").write_text("while stopped"), 1),
        ("19:01", lambda: None, 2),
    ]
    for moment, change, fired in steps:
        change()
        scan_at(site, f"2030-01-01 {moment}")
        assert errors(site) == ["system ../voice_logs recordings-have-stopped"] * fired, moment
    assert len(site.escalations()) == 2


def test_a_running_daemon_notices_a_silence_and_a_reload_does_not_restart_the_wait(site):
    site.configure(rules=FEED)
    with at("2030-01-01 10:00") as clock:
        daemon = site.start()
        clock.tick(3000)
        daemon.reload()
        daemon.idle()
        assert errors(site) == []
        clock.tick(601)
        daemon.until(lambda: errors(site))
        daemon.reload()
        daemon.idle()
    assert len(errors(site)) == 1
