"""Changing the config: which events follow, and which changes reduce coverage."""

import signal

import pytest

from compsuite.config.compare import config_event
from compsuite.config.model import Config

FINAL = {"name": "final", "severity": "Error", "extensions": ["wav", "mp3"], "max_size": 100}


@pytest.fixture(params=["restart", "reload"])
def change(request, site):
    """Puts a new config in force, and returns the events that follow."""
    site.write("a.txt")
    site.write("cache/b.txt")
    site.configure(rules=[FINAL])
    daemons = [site.start()]

    def change(**sections):
        site.news()
        site.configure(**sections)
        if request.param == "reload":
            daemons[0].reload()
        else:
            daemons.pop().stop()
            daemons.append(site.start())
        daemons[0].idle()
        return site.news()

    return change


def test_roots_and_ignores_give_baselines_and_never_deletions(site, change):
    (site.outside / "c.txt").write_text("x")
    root, outside = str(site.root), str(site.outside)
    assert change(watch={"roots": [outside]}) == ["coverage-reduced", f"baseline {outside}/c.txt"]
    assert sorted(change(watch={"roots": [outside, root]})) == [
        "baseline a.txt",
        "baseline cache",
        "baseline cache/b.txt",
        "config-changed",
    ]
    assert change(watch={"ignore": ["cache/"]}) == ["coverage-reduced"]
    assert change(watch={"ignore": []}) == ["config-changed", "baseline cache", "baseline cache/b.txt"]
    assert change() == []


@pytest.mark.parametrize(
    ("rules", "rule"),
    [
        ([], "coverage-reduced"),
        ([FINAL | {"severity": "Warning"}], "coverage-reduced"),
        ([FINAL | {"extensions": ["wav"]}], "coverage-reduced"),
        ([FINAL | {"except_paths": ["x"]}], "coverage-reduced"),
        ([FINAL, {"name": "unreadable", "enabled": False}], "coverage-reduced"),
        ([FINAL | {"max_size": 200}], "config-changed"),
        ([FINAL | {"name": "renamed"}], "config-changed"),
        ([FINAL, {"name": "deletion", "enabled": False}], "config-changed"),
    ],
)
def test_only_an_error_rule_that_matches_less_reduces_coverage(site, rules, rule):
    site.configure(rules=[FINAL])
    site.scan()
    site.configure(rules=rules)
    site.scan()
    assert site.news() == [rule]


@pytest.mark.parametrize(
    ("ignore", "rule"),
    [
        (["*.bak", "*.tmp", "!keep.tmp"], "config-changed"),
        (["*.bak", "!keep.tmp", "*.tmp"], "coverage-reduced"),
        (["*.tmp", "*.bak", "!keep.tmp", "*.tmp"], "coverage-reduced"),
        (["*.tmp", "*.bak"], "coverage-reduced"),
    ],
)
def test_an_exception_that_is_undone_reduces_coverage(site, ignore, rule):
    site.configure(watch={"ignore": ["*.tmp", "*.bak", "!keep.tmp"]})
    site.scan()
    site.configure(watch={"ignore": ignore})
    site.scan()
    assert site.news() == [rule]


def test_sighup_loses_no_event_and_a_bad_file_leaves_the_old_config_in_force(site):
    daemon = site.spawn()
    site.configure(rules=[FINAL])
    for number in range(200):
        site.write(f"d{number % 7}/{number}.txt")
        if number % 50 == 0:
            daemon.send(signal.SIGHUP)
    daemon.settle()
    daemon.until(lambda: site.events(rule="config-changed"))
    site.config.write_text("[watch]\nrots = []")
    daemon.send(signal.SIGHUP)
    daemon.until(lambda: site.events(rule="config-invalid"))
    site.write("a.wav")
    daemon.settle()
    assert site.events()[-1]["rule"] == "final"
    assert "watch.rots" in site.escalations()[0]
    assert not site.events(event="baseline")


def test_the_keys_and_rules_that_an_upgrade_adds_are_no_change():
    today = Config().effective()
    earlier = {
        name: table for name, table in today.items() if name not in ("content", "attribution", "roots")
    }
    earlier["watch"] = {key: value for key, value in today["watch"].items() if key != "package_lock"}
    earlier["rules"] = [it for it in today["rules"] if it["name"] != "written-back"]
    assert config_event(earlier, today) is None
    assert (
        config_event(earlier, Config(content={"paths": ["*"]}).effective()).reason == "changed: content.paths"
    )
