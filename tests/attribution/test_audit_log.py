"""Following auditd's log, recording its reads, and saying when it is lost."""

import hashlib
import json
import os
from pathlib import Path

import pytest

from compsuite.attribution import audit_log, losses
from tests.support.auditd import ALICE, BOB, who_did
from tests.support.daemons import UNPRIVILEGED_COMMAND
from tests.support.rules import append


@pytest.fixture
def quick_warning(monkeypatch):
    monkeypatch.setattr(losses, "CONFIRM_SECONDS", 0.05)


def warnings(site):
    return site.events(rule="attribution-lost", severity="Warning")


def test_it_is_followed_across_rotations_and_each_byte_is_recorded_once(site, auditd, monkeypatch):
    monkeypatch.setattr(audit_log, "MAX_READ_BYTES", 5000)
    daemon = site.start()
    for number in range(90):
        auditd.write(ALICE, site.root / f"{number}.txt")
        if number in (30, 31):
            auditd.rotate()
        if number % 3 == 2:
            daemon.step()
    daemon.settle()
    daemon.stop()
    assert sorted(who_did(site)) == sorted(f"created {number}.txt: alice" for number in range(90))
    reads = site.ledger(verb="READ", detail="attribution")
    logged, at = b"".join(Path(f"{auditd.path}{it}").read_bytes() for it in (".2", ".1", "")), 0
    for read in reads:
        assert read["sha256"] == hashlib.sha256(logged[at : at + read["bytes"]]).hexdigest()
        at += read["bytes"]
    assert at == len(logged) and len(reads) < 10 and warnings(site) == []
    assert not any(b"hunter2" in file.read_bytes() for file in site.logs.rglob("*") if file.is_file())
    site.cli("verify")


@pytest.mark.parametrize("how", ["emptied", "replaced"])
def test_a_log_that_starts_again_is_read_from_its_start(site, auditd, how):
    daemon = site.start()
    auditd.write(BOB, site.root / "a")
    daemon.settle()
    auditd.path.write_text("") if how == "emptied" else auditd.path.unlink()
    for name in "bc":
        auditd.write(ALICE, site.root / name)
    daemon.settle()
    assert who_did(site) == ["created a: bob", "created b: alice", "created c: alice"]


@pytest.mark.parametrize("is_whole", [True, False])
def test_the_first_scan_reads_the_rotated_files_and_knows_if_some_are_gone(site, auditd, is_whole):
    paths = [site.write(name) for name in "ab"]
    auditd.write(BOB, site.outside / "x")
    site.scan()
    site.scan()
    for path in paths:
        auditd.rotate()
        auditd.write(ALICE, path)
    if not is_whole:
        os.unlink(f"{auditd.path}.2")
    assert "alice" in site.cli("scan", "--dry-run", code=None).stdout
    site.scan()
    doubt = "" if is_whole else "?"
    assert sorted(who_did(site)) == [f"modified a: alice{doubt}", f"modified b: alice{doubt}"]


def test_only_the_end_of_a_huge_log_is_read(site, auditd, monkeypatch):
    monkeypatch.setattr(audit_log, "MAX_BACKLOG_BYTES", 20_000)
    site.scan()
    append(auditd.path, "old\n" * 100_000)
    auditd.write(ALICE, site.root / "a")
    site.scan()
    assert who_did(site) == ["created a: alice"]
    assert sum(it["bytes"] for it in site.ledger(detail="attribution", verb="READ")) <= 20_000


@pytest.mark.parametrize("make", [lambda path: None, os.mkfifo, os.mkdir], ids=["missing", "fifo", "folder"])
def test_a_lost_log_gives_one_warning_until_it_has_been_back(site, auditd, quick_warning, make):
    auditd.path.unlink()
    make(auditd.path)
    site.scan()
    site.write("a")
    site.scan()
    (warning,) = warnings(site)
    assert warning["path"] == str(auditd.path) and "cannot be read" in warning["reason"]
    daemon = site.start()
    auditd.path.rmdir() if auditd.path.is_dir() else auditd.path.unlink(missing_ok=True)
    auditd.write(ALICE, site.root / "b")
    daemon.settle()
    assert who_did(site) == ["created a: ", "created b: alice"] and len(warnings(site)) == 1
    auditd.path.unlink()
    daemon.until(lambda: len(warnings(site)) == 2)


def test_a_log_that_may_not_be_read_gives_the_warning(site, auditd):
    auditd.path.chmod(0)
    daemon = site.spawn(command=UNPRIVILEGED_COMMAND)
    site.write("a")
    daemon.settle()
    daemon.stop()
    assert ["Permission denied" in it["reason"] for it in warnings(site)] == [True]
    assert len(site.ledger(verb="READ", target=auditd.path)) == 1


def test_missing_rules_give_one_warning_for_all_roots(site, auditd, backend, quick_warning):
    daemon = site.start()
    site.write("a")
    daemon.until(lambda: warnings(site))
    daemon.catch_up()
    daemon.stop()
    site.write("b")
    site.scan()
    (warning,) = warnings(site)
    assert "audit-rules" in warning["reason"] and warning["path"] == str(site.root)


def test_lines_that_are_merely_late_give_no_warning(site, auditd):
    daemon = site.start()
    auditd.is_late = True
    auditd.write(ALICE, site.root / "a")
    daemon.settle()
    auditd.flush()
    daemon.stop()
    assert who_did(site) == ["created a: "] and warnings(site) == []


def test_status_warns_for_as_long_as_a_loss_lasts(site, auditd):
    def warnings():
        site.scan()
        return [
            it for it in json.loads(site.cli("status", "--json", code=1).stdout)["warnings"] if "auditd" in it
        ]

    auditd.path.unlink()
    assert f"{auditd.path} cannot be read" in warnings()[0]
    auditd.path.touch()
    site.scan()
    site.write("no call.txt")
    (warning,) = warnings()
    assert f"lacks a change in {site.root}" in warning
    auditd.write(ALICE, site.root / "a.txt")
    assert warnings() == []
