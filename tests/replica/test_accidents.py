"""A replica beside rollbacks, clones, retention, repairs and new keys."""

import shutil

from freezegun import freeze_time

from compsuite.install.init import install
from tests.repair.helpers import repair
from tests.replica.helpers import as_json, is_caught_up, ledger_bytes, problems, roll_back
from tests.report.pages import invoke
from tests.support.site import Site

ACCEPT = "--accept-acknowledged"


def record_days(site, days):
    """Record an Error on each of these days of a month long past, and ship it now."""
    for day in days:
        site.write(f"day{day}.sh", str(day))
        with freeze_time(f"2020-01-{day:02d} 12:00", tick=True):
            site.scan()


def days_in(logs):
    return sorted(path.name.partition("-")[2][:10] for path in logs.glob("provenance/provenance-*"))


def test_a_rollback_is_an_error_keeps_both_histories_and_can_be_acknowledged(site, replica):
    roll_back(site)
    before = replica.shipped()
    assert "rollback" in replica.verify_host(code=1)["diagnosis"]
    site.scan()
    site.scan()
    (event,) = site.events(rule="replica-diverged")
    assert event["severity"] == "Error" and "rolled back" in event["reason"]
    assert replica.shipped(1) == before and replica.shipped(2) == ledger_bytes(site.logs)

    row = replica.row(ACCEPT)
    assert (row["verified"], row["histories"]) == (False, 2) and "diverged" in problems(row)
    old, new = replica.fetch("--history", 1), replica.fetch(code=1)
    assert "evidence.sh" in invoke("log", "--logs", old).stdout
    replica.verify_copy(old)
    assert replica.verify_copy(new, code=1)["criteria"]["anchors"] == "fail"

    site.cli("repair", "--replica", replica.url, "--reason", "restored from a backup")
    replica.verify_host(code=1)
    replica.verify_host(ACCEPT)
    assert not replica.row()["verified"]
    row = replica.row(ACCEPT)
    assert row["verified"] and "restored from a backup" in " ".join(row["notes"])
    replica.verify_copy(replica.fetch(), ACCEPT)


def test_a_clone_gets_a_history_of_its_own_and_the_cache_follows_both(site, replica):
    site.scan()
    with Site(site.outside / "clone") as clone:
        for name in ("config/seal.key", "config/seal.pub"):
            shutil.copy(site.home / name, clone.home / name)
        shutil.copytree(site.logs, clone.logs)
        replica.add(clone, "web1")
        assert replica.cached_row()["verified"]
        for each in (site, clone, site, clone):
            each.scan()
            replica.cached_row()
        assert (len(site.events(rule="replica-diverged")), len(clone.events(rule="replica-diverged"))) == (
            0,
            1,
        )
        assert [replica.shipped(1), replica.shipped(2)] == [ledger_bytes(it.logs) for it in (site, clone)]
    assert replica.cached_row()["problems"] == replica.row()["problems"]
    assert site.ledger()[-1]["ts"] in problems(replica.row())


def test_days_are_pruned_only_once_shipped_and_the_replica_keeps_them(site, replica):
    site.configure(logs={"keep_days": 1, "compress_after_days": 1})
    replica.folder.write_text("in the way")
    record_days(site, [1, 2, 3])
    assert len(days_in(site.logs)) == 3 and any(site.logs.glob("provenance/*.gz"))
    replica.folder.unlink()
    record_days(site, [4])
    assert days_in(site.logs) == ["2020-01-04"]

    copy = replica.fetch()
    assert len(days_in(copy)) == 4
    assert (copy / "escalations.log").read_text().splitlines() == site.escalations()
    replica.verify_copy(copy)
    replica.verify_host()
    row = replica.row()
    assert row["verified"] and "the store does not show that they existed earlier" in row["notes"][0]


def test_turning_it_on_after_a_prune_ships_the_base_file_and_a_pause_loses_nothing_unseen(site, replica):
    site.configure(logs={"keep_days": 1}, replica={"url": ""})
    record_days(site, [1, 2])
    site.configure(replica={"url": replica.url})
    record_days(site, [3, 4])
    assert replica.shipped().startswith(b'{"format":1,')
    row, copy = replica.cached_row(), replica.fetch()
    assert (row["verified"], row["open_findings"]) == (True, 1) and days_in(copy)[0] == "2020-01-02"
    replica.verify_copy(copy)
    for command in ("manifest", "findings"):
        assert as_json(command, "--logs", copy) == as_json(command, "--logs", site.logs)
    assert invoke("report", "--logs", copy, "--output", site.outside / "page.html").exit_code == 0
    assert invoke("export", "--logs", copy, "--since=2020-01-03", "--output", "export").exit_code == 0
    replica.verify_copy(site.home / "export")

    site.configure(replica={"url": ""})
    record_days(site, [5, 6])
    site.configure(replica={"url": replica.url})
    record_days(site, [7])
    assert "pruned while it was off" in site.events(rule="replica-diverged")[0]["reason"]
    assert not replica.cached_row()["verified"] and replica.row(ACCEPT)["verified"]


def test_damage_after_shipping_spares_the_replica_and_a_repair_does_too(site, replica):
    site.write("a.sh")
    site.scan()
    (file,), intact = site.logs.glob("provenance/*.ndjson"), ledger_bytes(site.logs)
    lines = intact.splitlines(keepends=True)
    file.write_bytes(b"".join(line for line in lines if b'"ESCALATE"' not in line))
    (site.logs / "escalations.log").write_text("")
    site.scan()
    repair(site)
    assert replica.shipped().startswith(intact) and not site.events(rule="replica-diverged")
    assert replica.row()["verified"], replica.row()
    copy = replica.fetch()
    assert "a.sh" in (copy / "escalations.log").read_text()
    replica.verify_copy(copy)
    replica.verify_host(ACCEPT)


def test_damage_before_shipping_fails_there_too_unless_it_is_accepted(site, replica):
    site.configure(replica={"url": ""})
    record_days(site, [1, 2, 3])
    file = site.logs / "provenance/provenance-2020-01-01.ndjson"
    file.write_bytes(file.read_bytes().replace(b"day1.sh", b"dayX.sh", 1))
    site.configure(replica={"url": replica.url})
    site.scan()
    row = replica.row(ACCEPT)
    assert not row["verified"] and "provenance-2020-01-01.ndjson:" in row["problems"][0]
    replica.cached_row()
    repair(site)
    assert "Acknowledged by" in problems(replica.cached_row())
    assert replica.row(ACCEPT)["verified"]
    copy = replica.fetch()
    replica.verify_copy(copy, code=1)
    replica.verify_copy(copy, ACCEPT)


def test_a_new_key_counts_once_it_is_added_after_the_old_one(site, replica):
    site.scan()
    assert replica.cached_row()["verified"]
    old = site.public_key.rename(site.public_key.with_name("old.pub")).read_bytes()
    site.public_key.with_suffix(".key").unlink()
    site.configure(seal={"previous_keys": ["old.pub"]})
    install(str(site.config), [], None)
    site.scan()
    new, key_file = site.public_key.read_bytes(), replica.keys / "web1.pub"
    for keys, is_verified in ((old, False), (new, False), (new + old, False), (old + new, True)):
        key_file.write_bytes(keys)
        assert replica.cached_row()["verified"] == is_verified
    copy = replica.fetch()
    assert len(replica.verify_copy(copy)["keys"]) == 2
    assert invoke("report", "--logs", copy, "--key", key_file, "--output", site.outside / "p").exit_code == 0
    replica.verify_host()


def test_a_replica_that_was_restored_gets_all_again_and_the_host_can_be_accepted(site, replica):
    site.scan()
    before = replica.objects()
    site.scan()
    replica.cached_row()
    for path in replica.objects()[len(before) :]:
        path.unlink()
    site.scan()
    assert len(site.events(rule="replica-diverged")) == 1
    for row in (replica.row(), replica.cached_row(), replica.cached_row()):
        assert not row["verified"] and "shipped all of it again" in problems(row) and ACCEPT in problems(row)
    assert replica.row(ACCEPT, "--cache", site.home / "cache")["verified"]
    replica.verify_copy(replica.fetch())


def test_a_host_that_was_installed_anew_is_told_that_its_old_key_is_missing(site, replica):
    site.scan()
    old = site.public_key.rename(site.public_key.with_name("old.pub")).read_bytes()
    site.public_key.with_suffix(".key").unlink()
    shutil.rmtree(site.logs)
    install(str(site.config), [], None)
    site.scan()
    (replica.keys / "web1.pub").write_bytes(old + site.public_key.read_bytes())
    assert "--key" in replica.verify_host(code=1)["diagnosis"]["replica-altered"]
    assert "seal.previous_keys" in invoke("repair", "--replica", replica.url, "--dry-run").stderr

    site.configure(seal={"previous_keys": ["old.pub"]})
    site.cli("repair", "--replica", replica.url, "--reason", "installed anew")
    assert problems(replica.row()).count(ACCEPT) == 1 and replica.row(ACCEPT)["verified"]


def test_commits_that_were_rotated_away_before_their_turn_are_shipped_once_they_are_back(site, replica):
    daemon = site.start()
    daemon.until(lambda: is_caught_up(daemon))
    (file,) = site.logs.glob("provenance/*.ndjson")
    file.rename(f"{file}.1")
    file.touch()
    site.write("a.sh")
    daemon.until(lambda: b"a.sh" in replica.shipped())
    daemon.stop()
    assert "the hash of the line before" in problems(replica.row(ACCEPT))

    repair(site)
    site.scan()
    (event,) = site.events(rule="replica-diverged")
    assert "the ledger has again" in event["reason"] and replica.shipped(2) == ledger_bytes(site.logs)
    assert not replica.row()["verified"] and replica.row(ACCEPT)["verified"]
    replica.verify_host(ACCEPT)
