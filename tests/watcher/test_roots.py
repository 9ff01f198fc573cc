"""Roots that are single files or globs, that nest, hold the key, have their own settings, or have moved."""

import json
import os
import random
import shutil

import pytest
from freezegun import freeze_time

from compsuite.verify import verify
from tests.faults.test_bursts import change_once
from tests.support.daemons import UNPRIVILEGED_COMMAND
from tests.support.invariants import check_replay


def use_roots(site, *tables, listed=(), **sections):
    """Set the roots. Their paths are given from the first of the site's usual roots on."""
    tables = [table | {"path": str(site.root / table["path"])} for table in tables]
    site.configure(watch={"roots": [str(site.root / it) for it in listed]}, roots=tables, **sections)


def watched(site):
    """The files in the manifest, after a check of each against the disk by the verifier."""
    report = verify(site.logs, keys=[site.public_key], files=True)
    assert report.ok, report.failures
    lines = site.cli("manifest", "--json").stdout.splitlines()
    return sorted(os.path.relpath(json.loads(line)["path"], site.root) for line in lines)


def expect(site, daemon, *events):
    """Step until there are as many new events as given, and check them, in any order."""
    found = []
    daemon.until(lambda: found.extend(site.news()) or len(found) >= len(events))
    daemon.idle()
    assert sorted(found + site.news()) == sorted(events)


def test_a_single_file_is_followed_through_a_rename_and_a_deletion(site, backend):
    file = site.write("app.conf")
    site.write("other.sh")
    use_roots(site, listed=["app.conf", "later.conf", "missing/deep.conf"])
    daemon = site.start()
    expect(site, daemon, "baseline app.conf")
    site.write("app.tmp", "new").rename(file)
    site.write("sub/other.sh")
    site.root.chmod(0o700)
    expect(site, daemon, "modified app.conf")
    file.unlink()
    site.write("later.conf", "later")
    site.write("missing/deep.conf", "deep")
    expect(site, daemon, "deleted app.conf", "created later.conf", "created missing/deep.conf")
    daemon.stop()
    site.write("app.conf")
    site.scan()
    assert site.news() == ["created app.conf"]
    assert watched(site) == ["app.conf", "later.conf", "missing/deep.conf"]


def test_a_glob_is_matched_again_while_the_daemon_runs(site, backend):
    site.write("alice/.ssh/keys")
    site.write("alice/notes.sh")
    use_roots(site, {"path": "*/.ssh", "name": "ssh", "ignore": ["known_hosts"]})
    site.configure(rules=[{"name": "key", "severity": "Error", "paths": ["ssh/keys"], "events": ["created"]}])
    daemon = site.start()
    expect(site, daemon, "baseline alice/.ssh", "baseline alice/.ssh/keys")
    site.write("bob/.ssh/keys", "bob")
    site.write("bob/.ssh/known_hosts")
    expect(site, daemon, "created bob/.ssh", "created bob/.ssh/keys")
    assert [event["path"] for event in site.events(rule="key")] == [str(site.root / "bob/.ssh/keys")]
    assert site.cli("log", "--path", "ssh/keys").stdout.count("\n") == 2
    shutil.rmtree(site.root / "alice")
    expect(site, daemon, "deleted alice/.ssh", "deleted alice/.ssh/keys")
    check_replay(site, daemon.daemon.writer.state)
    daemon.stop()
    assert watched(site) == ["bob/.ssh/keys"]
    assert site.escalations()[1:] == []


def test_random_bursts_among_globs_and_files_are_recorded_without_a_rescan(site, backend):
    site.configure(watch={"rescan_seconds": 1e9})
    use_roots(site, {"path": "*/a"}, {"path": "b/b/c"}, {"path": "c", "ignore": ["b"]})
    daemon, chance = site.start(), random.Random(1)

    def is_recorded():
        return daemon.daemon.watcher.is_idle and verify(site.logs, files=True).ok

    for _ in range(int(os.environ.get("COMPSUITE_BURSTS", 12))):
        for _ in range(chance.randrange(4, 12)):
            change_once(site.root, chance)
            for _ in range(chance.choice([0, 0, 1, 3])):
                daemon.step()
        daemon.until(is_recorded)
    assert not site.events(event="system") and site.events(event="created")


def test_a_folder_on_the_way_to_a_glob_that_cannot_be_listed_is_reported(site):
    site.write("alice/.ssh/keys")
    use_roots(site, {"path": "*/.ssh"})
    daemon = site.spawn(command=UNPRIVILEGED_COMMAND)
    daemon.stop()
    (site.root / "alice").chmod(0)
    daemon = site.spawn(command=UNPRIVILEGED_COMMAND)
    assert "alice is lost" in site.cli("status", code=1).stdout
    (site.root / "alice").chmod(0o755)
    daemon.until(lambda: site.events(rule="root-restored"))
    assert not site.events(event="deleted")


def test_the_innermost_root_has_the_settings_and_both_names_match(site, backend):
    for name in ("a.log", "inner/a.log", "inner/b.tmp", "inner/big.txt"):
        site.write(name)
    rules = [
        {"name": name, "severity": "Error", "paths": [pattern], "events": ["created"]}
        for name, pattern in {
            "own": "in/1.txt",
            "outer": "outputs/inner/2.txt",
            "abs": f"{site.root}/*/3.txt",
        }.items()
    ]
    inner = {"path": "inner", "name": "in", "ignore": ["*.tmp"], "max_hash_gib": 0}
    use_roots(site, {"path": ".", "ignore": ["*.log"]}, inner, rules=rules)
    daemon = site.start()
    expect(site, daemon, "baseline inner/a.log", "baseline inner/big.txt")
    names = ["inner/1.txt", "inner/2.txt", "inner/3.txt", "top.txt"]
    for name in names:
        site.write(name, name)
    expect(site, daemon, *(f"created {name}" for name in names))
    assert sorted(event["rule"] for event in site.events(severity="Error")) == ["abs", "outer", "own"]
    assert [event["path"] for event in site.events() if event["sha256"]] == [str(site.root / "top.txt")]
    (site.root / "inner").rename(site.outside / "away").rename(site.root / "inner")
    daemon.idle()
    site.write("inner/after.txt")
    daemon.until(lambda: site.events(path=site.root / "inner/after.txt"))


def test_adding_and_removing_an_inner_root_keeps_the_record(site):
    site.write("inner/kept.txt")
    use_roots(site, listed=["."])
    site.scan()
    site.news()
    site.write("inner/kept.txt", "edited")
    site.write("inner/new.txt")
    use_roots(site, {"path": "inner", "rehash_days": 1}, listed=["."])
    site.scan()
    assert sorted(site.news()) == ["config-changed", "created inner/new.txt", "modified inner/kept.txt"]
    use_roots(site, listed=["."])
    site.scan()
    assert site.news() == ["coverage-reduced", "baseline inner"]
    assert watched(site) == ["inner/kept.txt", "inner/new.txt"]


def test_each_root_is_hashed_again_at_its_own_pace(site):
    site.write("slow.txt")
    site.write("often/file.txt")
    use_roots(site, {"path": "often", "rehash_days": 1}, {"path": ".", "rehash_days": 0})
    with freeze_time(tick=True) as clock:
        for _ in range(3):
            site.scan()
            clock.tick(86_401)
    assert {read["target"] for read in site.ledger(verb="READ", detail="rehash")} == {
        str(site.root / "often/file.txt")
    }


def test_a_root_may_hold_the_config_and_the_key(site, backend):
    site.configure(watch={"roots": ["."]})
    daemon = site.start()
    site.config.write_text(site.config.read_text() + "# A comment\n")
    os.utime(site.config.with_name("seal.key"))
    daemon.until(lambda: site.events(event="modified", path=site.config))
    daemon.stop()
    assert {os.path.basename(event["path"]) for event in site.events()} == {"compsuite.toml", "seal.pub"}
    assert [read["detail"] for read in site.ledger(target=site.config.with_name("seal.key"))] == ["key"]
    assert "is ignored" in site.cli("explain", site.config.with_name("seal.key")).stdout
    watched(site)


@pytest.mark.parametrize("how", ["rename", "copy"])
def test_moved_from_carries_the_record_so_that_only_true_differences_are_events(site, how):
    for name in ("same.txt", "edited.txt", "deleted.txt"):
        site.write(f"old/sub/{name}", name)
    site.write("one.conf")
    use_roots(site, listed=["old", "one.conf"])
    daemon = site.start()
    site.news()
    daemon.stop()
    if how == "rename":
        (site.root / "old").rename(site.root / "new")
    else:
        shutil.copytree(site.root / "old", site.root / "new")
        shutil.rmtree(site.root / "old")
    site.write("conf/x")
    (site.root / "one.conf").rename(site.root / "conf/two.conf")
    site.write("new/sub/edited.txt")
    site.write("new/created.txt", "created")
    (site.root / "new/sub/deleted.txt").unlink()
    moves = {"new": "old", "conf/two.conf": "one.conf"}
    use_roots(site, *({"path": new, "moved_from": str(site.root / old)} for new, old in moves.items()))
    daemon = site.start()
    changes = ["created new/created.txt", "deleted new/sub/deleted.txt", "modified new/sub/edited.txt"]
    expect(site, daemon, "config-changed", *changes)
    check_replay(site, daemon.daemon.writer.state)
    daemon.stop()
    site.scan()
    assert site.news() == []
    assert watched(site) == [
        "conf/two.conf",
        "new/created.txt",
        "new/sub/edited.txt",
        "new/sub/same.txt",
    ]


def test_a_file_in_the_place_of_a_folder_root_is_a_lost_root(site):
    site.write("data/a.txt")
    use_roots(site, {"path": "data"})
    site.scan()
    site.news()
    shutil.rmtree(site.root / "data")
    site.write("data")
    site.scan()
    assert site.news() == ["root-lost"]


def test_a_glob_does_not_match_in_the_log_folder(site):
    site.write("app.log")
    site.configure(watch={"roots": [f"{site.logs.parent}/*/*.log"]})
    site.scan()
    site.scan()
    assert site.news() == ["baseline app.log"]
    assert watched(site) == ["app.log"]


def test_the_commands_follow_a_file_and_its_finding_to_a_moved_root(site):
    site.write("old/a.txt", "first\n")
    rule = {"name": "edit", "severity": "Error", "events": ["modified"]}
    use_roots(site, listed=["old"], content={"paths": ["*.txt"]}, rules=[rule])
    site.scan()
    site.write("old/a.txt", "second\n")
    site.scan()
    (site.root / "old").rename(site.root / "new")
    site.scan()
    use_roots(site, {"path": "new", "moved_from": str(site.root / "old")})
    site.scan()
    file = site.root / "new/a.txt"
    assert [gap.end is not None for gap in verify(site.logs).gaps if "was lost" in gap.reason] == [True]
    assert site.cli("history", file).stdout.count("\n") == 2
    assert site.cli("show", file).stdout == "second\n"
    assert "-first\n+second" in site.cli("diff", file).stdout
    assert f'"{file}" has other content' in site.cli("drain").stdout
    file.write_text("third\n")
    site.scan()
    assert site.cli("history", file).stdout.count("\n") == 3
    assert "Erased 3 versions" in site.cli("forget", file, "--reason", "a password").stdout


def test_a_lost_parent_is_one_problem_and_is_accepted_by_the_path_of_its_root(site):
    site.write("app/a.conf")
    use_roots(site, listed=["app/a.conf", "app/*.yml"])
    site.scan()
    (site.root / "app").rename(site.root / "away")
    (site.root / "app").mkdir()
    site.scan()
    assert site.cli("status", code=1).stdout.count("app is lost") == 1
    site.cli("accept-root", site.root / "app/a.conf", "--reason", "rebuilt")
    site.scan()
    assert site.events(event="deleted", path=site.root / "app/a.conf")
