"""`explain` and `scan --dry-run` agree with the daemon, and write nothing."""

import json
import os
import shutil
from collections import Counter

import pytest

from compsuite import UsageError
from tests.support.rules import ELF, RECIPES, command, objects, rule


def snapshot_of(folder):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in folder.rglob("*")}


def dry_run(site, *more, code=0):
    before = snapshot_of(site.home)
    output = site.cli("scan", "--dry-run", *more, code=code).stdout
    assert snapshot_of(site.home) == before
    return output


def test_a_dry_run_needs_no_key_and_predicts_the_first_scan(site):
    site.configure(rules=[rule("many", more_than=5, within_seconds=60, per="root", extensions=["txt"])])
    for name in ["a.sh", "\x1b[2J\udcff.doc", *(f"d/{number}.txt" for number in range(9))]:
        site.write(name)
    keys = [path.rename(site.outside / path.name) for path in site.config.parent.glob("seal.*")]
    text = dry_run(site, "--fail-on", "error", code=1)
    assert "Error forbidden-extension: 1\n" in text and "and 4 more" in text and "\x1b" not in text
    prediction = json.loads(dry_run(site, "--json"))
    for key in keys:
        key.rename(site.config.parent / key.name)
    assert site.scan() == prediction["counts"]
    assert Counter(e["rule"] for e in site.events()) == {
        it["rule"]: it["count"] for it in prediction["rules"]
    }


def test_a_dry_run_beside_the_daemon_shows_the_differences(site):
    site.write("old.sh"), site.write("gone.txt")
    daemon = site.start()
    site.write("new.sh")
    (site.root / "gone.txt").unlink()
    shutil.rmtree(site.other_root)
    prediction = json.loads(dry_run(site, "--json"))
    assert [(it["rule"], it["count"]) for it in prediction["rules"]] == [
        ("forbidden-extension", 1),
        ("root-lost", 1),
        ("deletion", 1),
    ]
    daemon.settle()
    assert len(site.events(rule="forbidden-extension")) == 2


def test_explain_agrees_with_the_daemon(site):
    site.configure(rules=[rule(paths=["outputs/big/"], min_size="1 kB")])
    paths = [
        site.write(name, "x" * size) for name, size in {"big/a.txt": 1000, "big/b.txt": 999, "c": 0}.items()
    ]
    paths += [site.write("d.wav", ELF), site.write("\udcff.SH"), site.root / "big", site.root / "link"]
    paths[-1].symlink_to(site.outside)
    paths[1].chmod(0o666)
    site.scan()
    keys = ("path", "severity", "rule", "reason")
    answers = [objects("explain", path, "--event", "baseline")[0] for path in paths]
    assert sorted([it[key] for key in keys] for it in answers) == sorted(
        [it[key] for key in keys] for it in site.events()
    )


def test_explain_names_the_condition_that_held_or_failed_for_a_path_that_does_not_exist(site):
    site.configure(rules=RECIPES["Final recordings with a retention period"])
    before = snapshot_of(site.home)
    text = command("explain", "voice_logs/2030/call.wav", "--event", "deleted", "--age", "89d").stdout
    assert "does not exist" in text and "Error by rule recordings-are-kept" in text
    assert "holds  max_age = 90.0 days: it is 89.0 days old" in text
    assert "FAILS  except_paths = voice_logs/: its path is voice_logs/2030/call.wav" in text
    (answer,) = objects("explain", site.other_root / "call.wav", "--age", "91d")
    assert {kind: it["severity"] for kind, it in answer["by_event"].items() if it["rule"] != "default"} == {
        "modified": "Error"
    }
    assert snapshot_of(site.home) == before


def test_explain_takes_the_age_from_the_ledger_and_knows_of_windows(site):
    site.configure(rules=[rule(events=["deleted"], min_age="1w")])
    os.utime(path := site.write("a.txt"), (0, 0))
    site.scan()
    path.touch()
    name = objects("window", "open", "--paths", "a.txt", "--minutes", "5", "--reason", "tidy")[0]["id"]
    (answer,) = objects("explain", path, "--event", "deleted")
    assert (answer["severity"], answer["rule"], answer["window"]) == ("Warning", "mine", name)


def test_explain_finds_the_path_however_it_is_typed(site, monkeypatch):
    site.configure(watch={"ignore": ["*.tmp"]})
    (site.outside / "link").symlink_to(site.root)
    monkeypatch.chdir(site.outside)
    for typed in ("link/a.sh", "../outputs/a.sh", "outputs/a.sh"):
        assert objects("explain", typed, "-c", site.config)[0]["path"] == str(site.root / "a.sh")
    assert "is ignored" in command("explain", "outputs/a.tmp", "-c", site.config).stdout
    assert objects("explain", "outputs/a.sh/", "-c", site.config)[0]["rule"] == "default"
    for args, words in [
        (["a.sh"], "not below a root"),
        (["../outputs"], "is a root"),
        (["outputs/a", "--fact", "big"], "rewritten"),
    ]:
        with pytest.raises(UsageError, match=words):
            command("explain", *args, "-c", site.config)


@pytest.mark.parametrize(
    ("event", "counting"), [("created", ["feed", "rate"]), ("deleted", ["rate"]), ("baseline", [])]
)
def test_explain_says_that_a_rule_counts_only_the_events_that_it_does(site, event, counting):
    site.configure(rules=[rule("feed", silent_seconds=60), rule("rate", more_than=5, within_seconds=60)])
    (answer,) = objects("explain", "outputs/a.wav", "--event", event)
    assert [it["name"] for it in answer["rules"] if it["result"] == "counts"] == counting
