"""What the page says was not watched, and how it shows tests of the alert path."""

import json
import re
import shutil
import subprocess

import pytest

from compsuite.errors import UsageError
from compsuite.report import scope
from tests.findings.helpers import frozen_on_day, list_findings, run, run_with_daemon
from tests.report.pages import HOSTILE, approval, report, started
from tests.support.daemons import UNPRIVILEGED_COMMAND
from tests.verify.forger import classify, error, record

PAGER = {"name": "pager", "type": "command", "argv": ["sh", "-c", "cat", "secret-token"]}


def test_a_default_config_with_a_sink_has_no_limits_to_warn_of(site):
    site.configure(sinks=[PAGER])
    site.scan()
    page = report(site.home)
    assert page["limits"].startswith("Only the roots were watched")
    assert re.search(
        f"{site.root} Exclusions None Error rules outside-root .*Sinks pager type", page["scope"]
    )
    assert "No change is on record" in page["scope-changes"]
    assert "secret-token" not in page.html


def test_exclusions_and_weakened_rules_are_in_the_headline(site):
    rules = [
        {"name": "forbidden-extension", "enabled": False},
        {"name": "setuid", "severity": "Warning"},
        {"name": "executable-content", "except_paths": ["bin/"]},
        {"name": "outside-root", "events": ["baseline", "created", "modified", "moved", "deleted"]},
        {"name": "final", "severity": "Error", "paths": [HOSTILE]},
    ]
    site.configure(watch={"ignore": ["*.wav", "!keep.wav"], "rehash_days": 0}, rules=rules)
    site.scan()
    page = report(site.home)
    weakened = "forbidden-extension (off), executable-content (narrowed), setuid (lowered to Warning)"
    assert f"Not watched: *.wav Built-in Error rules weakened: {weakened} No sink" in page["limits"]
    assert "No rolling rehash" in page["limits"]
    assert "Fully watched" not in page["body"]
    assert "Exclusions *.wav !keep.wav" in page["scope"]
    assert f"final paths = {HOSTILE}" in page["scope"]
    assert "script" not in dict(page.tags)


def test_files_that_were_not_hashed_are_in_the_headline_for_as_long_as_that_lasts(site):
    site.configure(sinks=[PAGER], watch={"max_hash_gib": 1e-8})
    for name in ("stays", "moves", "shrinks", "goes", "ignored"):
        site.write(f"{name}.txt", name * 20)
    with frozen_on_day(1):
        site.scan()
    (site.root / "moves.txt").rename(site.root / "moved.txt")
    (site.root / "goes.txt").unlink()
    site.write("shrinks.txt")
    site.configure(watch={"ignore": ["ignored.txt"]})
    for day in (2, 3):
        with frozen_on_day(day):
            site.scan(full=True)
    page = report(site.home, "--since", "2030-01-03")
    assert sorted(re.findall(rf"{site.root}/(\w+)", page["limits"])) == ["moved", "stays"]
    assert re.search("hashed again 1 time .* may leave out the 2 paths", page["scope"])
    assert "goes.txt" in report(site.home)["limits"]


def test_a_window_hides_neither_itself_nor_an_unreadable_folder_from_the_headline(site):
    site.configure(sinks=[PAGER])
    site.scan()
    run("window", "open", "--minutes", "60", "--paths", "*", "--reason", "a deployment")
    (site.root / "closed").mkdir(0)
    subprocess.run([*UNPRIVILEGED_COMMAND, "scan"], cwd=site.home, capture_output=True, check=True)
    limits = report(site.home)["limits"]
    assert f"too large to hash: {site.root}/closed Lowered to a Warning by a window: 1 Error" in limits


def test_own_error_rules_that_are_off_or_weakened_are_in_the_headline(site):
    def rules(**changes):
        names = ("off", "lowered", "narrowed", "widened")
        return [{"name": it, "severity": "Error", "paths": [it]} | changes.get(it, {}) for it in names]

    site.configure(sinks=[PAGER], rules=rules(off={"enabled": False}))
    site.scan()
    site.configure(
        rules=rules(
            lowered={"severity": "Warning"}, narrowed={"min_size": 1}, widened={"paths": ["widened", "x"]}
        )
    )
    site.scan()
    assert "Other Error rules off or weakened: off, lowered, narrowed This" in report(site.home)["limits"]


def test_the_scope_has_each_setting_that_can_reduce_coverage(site):
    site.configure(watch={"max_wait_seconds": 86400}, seal={"heartbeat_seconds": 9999})
    site.scan()
    shown = report(site.home)["scope"]
    assert "watch.max_wait_seconds 86400" in shown and "seal.heartbeat_seconds 9999" in shown
    assert "reflection" not in shown


def test_a_period_shows_its_own_changes_even_those_that_were_undone(site):
    days = [
        {"watch": {"ignore": ["*.before"]}},
        {"watch": {"ignore": []}, "sinks": [PAGER]},
        {"reflection": {"every_n_actions": 70}},
        {"watch": {"ignore": ["*.wav"], "roots": [str(site.root)]}, "sinks": []},
        {"watch": {"ignore": []}, "rules": [{"name": "forbidden-extension", "extensions": [".exe"]}]},
        {"watch": {"ignore": ["*.after"]}},
    ]
    for day, sections in enumerate(days, 1):
        site.configure(**sections)
        with frozen_on_day(day):
            site.scan()
    page = report(site.home, "--since", "2030-01-03", "--until", "2030-01-05")
    assert not re.search(
        r"\*\.(before|after)|2030-01-03", page["limits"] + page["scope"] + page["scope-changes"]
    )
    assert re.search(rf"Not watched: \*.wav A root .*: {site.other_root} .*had 2 changes", page["limits"])
    assert "Exclusions None" in page["scope"]
    assert re.search(
        rf"01-04 .* Root {site.other_root} no longer in force Exclusion \*.wav added"
        r" Sink pager no longer in force"
        r" Raised the Error coverage-reduced.*01-05 .*forbidden-extension changed: extensions = .exe \(was",
        page["scope-changes"],
    )


def test_an_export_from_the_middle_of_a_run_has_the_scope(site):
    site.configure(watch={"ignore": ["*.wav"]})
    with frozen_on_day(1) as clock:
        daemon = site.start()
        clock.move_to("2030-01-02 12:00")
        site.write("a.txt")
        daemon.until(lambda: site.events(event="created"))
        daemon.stop()
    run("export", "--since", "2030-01-02", "--output", site.home / "copy")
    page = report(site.home, "--logs", site.home / "copy")
    assert "Not watched: *.wav" in page["limits"]
    assert "Unknown" not in page["limits"]


def test_without_a_config_at_hand_the_scope_is_unknown(tmp_path):
    forger = started(tmp_path)
    forger.now = forger.now.replace(day=2)
    forger.commit(classify())
    run("export", "--logs", forger.logs, "--since", "2026-03-02", "--output", tmp_path / "early")
    assert "Unknown: no config" in report(tmp_path, "--logs", tmp_path / "early")["limits"]
    changed = classify("", "Warning", rule="config-changed", event="system", reason="changed: watch.ignore")
    forger.commit(record("RUN", None, "reload", config=forger.config), changed)
    run("export", "--logs", forger.logs, "--since", "2026-03-02", "--output", tmp_path / "late")
    page = report(tmp_path, "--logs", tmp_path / "late")
    assert "Unknown before 2026-03-02" in page["limits"]
    assert "changed: watch.ignore" in page["scope-changes"]


def test_a_summary_with_another_config_is_a_change_and_gets_a_note(tmp_path):
    forger = started(tmp_path)
    other = forger.config | {"watch": forger.config["watch"] | {"ignore": ["*"]}}
    name = "reflections/daily-2026-02-28.md"
    forger.whole(name, "summary", b"#\n", record("REFLECT", name, "summary", day="2026-02-28", config=other))
    page = report(tmp_path, "--logs", forger.logs)
    assert "Exclusion * added" in page["scope-changes"]
    assert "the config has changed, and no RUN record" in page["verification"]


def test_after_a_prune_the_first_config_comes_from_the_base_file(site):
    site.configure(logs={"keep_days": 1}, watch={"ignore": ["*.old"]})
    for day in (1, 2):
        with frozen_on_day(day):
            site.scan()
        site.configure(watch={"ignore": []})
    page = report(site.home)
    assert "Exclusion *.old no longer in force" in page["scope-changes"]
    assert "Unproven" not in page["limits"]
    (base,) = site.logs.glob("provenance/base-*")
    base.write_bytes(base.read_bytes().replace(b"*.old", b"*.tmp"))
    assert "no authentic record vouches" in report(site.home, code=1)["limits"]


def test_changes_beyond_the_limit_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(scope, "MAX_CHANGES", 2)
    forger = started(tmp_path)
    for number in range(5):
        forger.config["watch"]["ignore"] = [f"*.{number}"]
        forger.commit(record("RUN", None, "reload", config=forger.config))
    page = report(tmp_path, "--logs", forger.logs)
    assert "Not listed: 3 more changes" in page["scope-changes"]
    assert "*.0, *.1, *.2, *.3, *.4" in page["limits"]


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        ([1, 2], r"does not show that every file .* under way is 2[45].\d% done"),
        ([1, 4, 7, 10], "hashed again 2 times"),
        ([1, 30], "hashed again 1 time in 29.0 days, last by 2030-01-30 .* 3 reads"),
    ],
)
def test_the_rehashes_are_counted_from_the_ledger(site, days, expected):
    site.configure(watch={"rehash_days": 4})
    for name in "abc":
        site.write(f"{name}.txt")
    for day in days:
        with frozen_on_day(day):
            site.scan()
    assert re.search(f"{expected}.* Configured: every 4 days", report(site.home)["scope"])


def test_a_full_scan_counts_as_a_rehash_but_nothing_does_while_a_root_is_lost(site):
    site.configure(watch={"rehash_days": 1})
    (site.other_root / "a.txt").write_text("a")
    with frozen_on_day(1):
        site.scan()
        site.scan(full=True)
    shutil.move(site.other_root, site.outside)
    for day in (3, 9):
        with frozen_on_day(day):
            site.scan(full=True)
    assert "hashed again 1 time " in report(site.home)["scope"]
    assert "Rehash overdue" in report(site.home, "--since", "2030-01-02")["limits"]


def test_a_test_of_the_alert_path_is_no_error_and_opens_no_finding(site):
    site.configure(sinks=[PAGER])
    daemon = site.start()
    run_with_daemon(daemon, "test-alert")
    daemon.stop()
    assert list_findings() == list(site.logs.glob("findings/*")) == []
    page = report(site.home)
    assert "1 alert test Errors 0 0 resolved, 0 accepted Not signed off 0" in page["nav"]
    assert re.search("a test, asked for by .* delivered to pager", page["alert-tests"])
    result = json.loads(run("report", "--output", site.outside / "page.html", "--json"))
    assert (result["events"]["Error"], result["alert_tests"]) == (1, 1)


def test_only_the_system_event_is_a_test(tmp_path):
    forger = started(tmp_path)
    forger.commit(*error("", rule="test-alert", event="system"), approval("test-alert"))
    forger.commit(*error("real.sh", rule="test-alert", reason="a test; nothing is wrong"))
    page = report(tmp_path, "--logs", forger.logs)
    assert "1 alert test Errors 1 0 resolved, 0 accepted Not signed off 1" in page["nav"]
    assert "Open" in page.finding("real.sh")
    assert [finding["count"] for finding in list_findings("--logs", forger.logs)] == [1]


@pytest.mark.parametrize("condition", [{"paths": ["*"]}, {"silent_seconds": 1}])
def test_no_rule_can_raise_errors_under_the_name_of_the_test(site, condition):
    site.configure(rules=[{"name": "test-alert"} | condition])
    with pytest.raises(UsageError, match="takes only a severity"):
        site.scan()


def test_a_former_sink_that_was_not_told_is_shown_as_such(site):
    deaf, renamed = PAGER | {"argv": ["false"]}, PAGER | {"name": "old", "argv": ["true"]}
    site.configure(sinks=[deaf, PAGER | {"name": "chat"}, renamed])
    site.scan()
    site.configure(sinks=[PAGER | {"argv": ["cat"]}, renamed | {"name": "new"}])
    site.scan()
    assert (
        "delivered to pager · delivered to new · no delivery to pager as it was before on record"
        " · delivered to chat as it was before "
    ) in (errors := report(site.home)["errors"])
    assert "to old" not in errors
