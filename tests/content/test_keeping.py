"""Which versions are kept, and when they go."""

import os
import shutil
import stat
import subprocess

import pytest
from freezegun import freeze_time

from tests.content.helpers import check, not_kept, record, sha, stored
from tests.repair.helpers import on_day
from tests.support.invariants import check_invariants, check_replay


def test_each_version_comes_from_the_read_that_hashes_it_and_shares_its_commit(site):
    site.configure(content={"except_paths": ["*.log"]})
    daemon = site.start()
    (site.other_root / "elsewhere.txt").write_text("elsewhere")
    site.write("a.log", "excepted")
    for content in ("one", "two", ""):
        path = site.write("a.txt", content)
        daemon.settle()
    daemon.until(lambda: not list(site.logs.glob("content/*.staged")))
    assert stored(site) == {"one", "two", ""}
    check_replay(site, daemon.daemon.writer.state)
    daemon.stop()
    kept = {version: it["ts"] for it in site.ledger(detail="keep") for version in it["versions"]}
    assert kept == {event["sha256"]: event["ts"] for event in site.events(path=path)}
    assert len(site.ledger(verb="READ", detail="content", target=path)) == 3
    modes = {stat.S_IMODE(it.stat().st_mode) for it in site.logs.glob("content/*")}
    assert (stat.S_IMODE((site.logs / "content").stat().st_mode), modes) == (0o700, {0o600})
    check_invariants(site)


def test_by_default_nothing_is_kept_or_recorded_about_content(site):
    site.configure(content={"paths": []})
    record(site, "a.txt", "one", "two")
    assert not (site.logs / "content").exists() and not site.ledger(verb="RETAIN")
    assert b'"content":[' not in (site.logs / ".state.json").read_bytes()


def test_a_burst_takes_few_records_and_no_sync_for_each_version(site, monkeypatch):
    for number in range(600):
        site.write(f"{number}.txt", str(number % 500))
    syncs, real = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: syncs.append(fd) or real(fd))
    site.scan()
    assert len(stored(site)) == 500
    assert len(site.ledger(verb="RETAIN")) <= len(site.ledger(verb="SEAL")) and len(syncs) < 250
    check_invariants(site)


@pytest.mark.parametrize("how", ["restart", "reload"])
def test_turning_it_on_keeps_the_current_versions_of_recorded_files(site, how):
    site.configure(content={"paths": []})
    record(site, "a.txt", "old", "current")
    site.write("moved.txt", "moved")
    daemon = site.start()
    site.configure(content={"paths": ["*.txt"]})
    if how == "restart":
        daemon.stop()
        (site.root / "moved.txt").rename(site.root / "arrived.txt")
        daemon = site.start()
        assert site.events(event="moved")
    else:
        daemon.reload()
        daemon.idle()
    site.write("a.txt", "next")
    daemon.settle()
    daemon.stop()
    assert stored(site) == {"current", "moved", "next"}
    reads = len(site.ledger(verb="READ", detail="rehash"))
    site.scan()
    assert len(site.ledger(verb="READ", detail="rehash")) == reads
    assert not site.events(rule="coverage-reduced")


def test_files_that_come_into_the_selection_with_their_folder_are_kept(site):
    (site.other_root / "folder").mkdir()
    (site.other_root / "folder/a.txt").write_text("inside")
    site.scan()
    daemon = site.start()
    (site.other_root / "folder").rename(site.root / "folder")
    daemon.settle()
    daemon.stop()
    assert stored(site) == {"inside"}


def test_a_file_that_is_too_large_is_reported_once_until_it_has_been_small(site):
    site.configure(content={"max_size": 5})
    record(site, "big.txt", "123456", "1234567")
    (site.root / "big.txt").rename(site.root / "large.txt")
    site.scan()
    (site.logs / ".state.json").unlink()
    record(site, "large.txt", "12345678")
    assert (not_kept(site), stored(site)) == (["big.txt"], set())
    record(site, "large.txt", "12345", "654321")
    assert (not_kept(site), stored(site)) == (["big.txt", "large.txt"], {"12345"})
    site.configure(content={"max_size": "1 kB"})
    site.scan()
    assert stored(site) == {"12345", "654321"}


def test_the_oldest_versions_that_no_file_has_give_way(site):
    site.configure(content={"max_total": 16})
    site.write("steady.txt", "v0..")
    site.write("twin.txt", "v1..")
    record(site, "a.txt", "v1..", "v2..", "v3..", "v2..", "v4..")
    assert stored(site) == {"v0..", "v1..", "v2..", "v4.."}
    assert not_kept(site) == []
    check_invariants(site)


def test_a_store_full_of_current_versions_is_reported_once_and_fills_up_when_there_is_room(site):
    site.configure(content={"max_total": 8})
    for name in "abcd":
        record(site, f"{name}.txt", name * 4)
    assert (not_kept(site), stored(site)) == (["content"], {"aaaa", "bbbb"})
    check_invariants(site)
    site.configure(content={"max_total": 16})
    site.scan()
    assert len(stored(site)) == 4
    site.configure(content={"max_total": 4})
    site.scan()
    assert (not_kept(site), len(stored(site))) == (["content", "content"], 1)
    assert "content.max_total" in site.events(rule="coverage-reduced")[0]["reason"]
    check_invariants(site)


def test_a_version_ages_from_when_no_selected_file_has_it(site):
    site.configure(content={"keep_days": 10})
    with freeze_time(tick=True) as clock:
        for name in ("steady", "replaced", "deleted", "renamed", "unselected", "ignored"):
            site.write(f"{name}.txt", name)
        site.scan()
        clock.tick(30 * 86_400)
        site.write("replaced.txt", "new")
        (site.root / "deleted.txt").unlink()
        (site.root / "renamed.txt").rename(site.root / "other.txt")
        site.configure(content={"except_paths": ["unselected.txt"]}, watch={"ignore": ["ignored.txt"]})
        site.scan()
        clock.tick(9 * 86_400)
        site.scan()
        assert len(stored(site)) == 7
        clock.tick(2 * 86_400)
        site.scan()
        assert stored(site) == {"steady", "renamed", "new"}
        site.configure(content={"paths": []})
        site.scan()
        clock.tick(11 * 86_400)
        site.scan()
        assert stored(site) == set() and check(site).ok


def test_versions_outlast_a_prune_while_they_can_be_asked_for(site, run):
    site.configure(logs={"keep_days": 2}, content={"keep_days": 0})
    with on_day(1):
        site.write("steady.txt", "steady")
        record(site, "a.txt", "pruned\n", "at the cut\n")
    with on_day(2):
        record(site, "a.txt", "new\n")
    with on_day(3):
        site.scan()
        (site.logs / ".state.json").unlink()
        site.scan()
        assert (site.logs / "provenance/base-2030-01-01.json").exists()
        assert stored(site) == {"steady", "at the cut\n", "new\n"} and check(site).ok
        assert run("show", "outputs/steady.txt").raw == b"steady"
        assert run("show", "outputs/a.txt", "--at", "2030-01-01").raw == b"at the cut\n"
        assert "were pruned" in run("show", "outputs/a.txt", "--at", "2029-12-31").err
        (site.logs / "content" / sha("pruned\n")).write_text("pruned\n")
        assert [it.file for it in check(site).failures] == [f"content/{sha('pruned' + chr(10))}"]
        assert run("forget", "outputs/a.txt", "--reason", "why").code == 0
        assert stored(site) == {"steady", "pruned\n"}


def test_a_store_that_is_removed_or_opened_is_put_right(site):
    record(site, "a.txt", "old", "current")
    daemon = site.start()
    shutil.rmtree(site.logs / "content")
    site.write("b.txt", "other")
    daemon.until(lambda: (site.logs / "content" / sha("current")).exists())
    daemon.stop()
    (site.logs / "content").chmod(0o755)
    site.scan()
    assert stored(site) == {"current", "other"}
    assert stat.S_IMODE((site.logs / "content").stat().st_mode) == 0o700
    check_invariants(site)


def test_a_link_in_the_place_of_the_store_is_not_followed(site):
    site.scan()
    (site.logs / "content").symlink_to(site.outside)
    record(site, "a.txt", "one", "two")
    assert not_kept(site) == ["content"] and list(site.outside.iterdir()) == []
    assert site.replayed() == site.on_disk()


def test_keeping_leaves_room_on_the_disk_for_the_ledger(site, disks):
    disk = disks.disk("disk")
    subprocess.run(["mount", "-o", "remount,size=4m", disk], check=True)
    site.configure(logs={"dir": str(disk / "logs")})
    site.logs = disk / "logs"
    for number in range(12):
        site.write(f"{number}.txt", f"{number:5}" * 100_000)
    site.scan()
    site.scan()
    assert not_kept(site) == ["content"] and 4 < len(stored(site)) < 12
    assert "nearly full" in site.events(rule="content-not-kept")[0]["reason"]
    check_invariants(site)
    subprocess.run(["mount", "-o", "remount,size=16m", disk], check=True)
    site.scan()
    assert len(stored(site)) == 12
