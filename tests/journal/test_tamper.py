"""What a running daemon does when someone else changes its log folder."""

import os
import shutil

import pytest

from tests.support.daemons import UNPRIVILEGED_COMMAND

CHANGES = {
    "deleted": lambda path: path.unlink(),
    "truncated": lambda path: os.truncate(path, 0),
    "cut in a line": lambda path: os.truncate(path, 30),
    "rotated": lambda path: path.rename(path.parent.parent / "rotated"),
    "edited": lambda path: path.write_bytes(path.read_bytes().replace(b"a.sh", b"b.sh")),
    "added to": lambda path: path.write_bytes(path.read_bytes() + b"junk"),
    "made a link": lambda path: (path.unlink(), path.symlink_to(path.parent.parent / "bait")),
}


def system_events(site):
    return [
        record["detail"] for record in site.ledger(verb="CLASSIFY") if record["event"]["event"] == "system"
    ]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("log", "running"), [("escalations.log", True), ("audit-*", False)])
def test_a_changed_log_is_one_error_and_later_lines_go_to_its_name(site, log, change, running):
    site.write("a.sh")
    daemon = site.start()
    if not running:
        daemon.stop()
    path = next(site.logs.glob(log))
    CHANGES[change](path)
    daemon = daemon if running else site.start()
    site.write("later.sh")
    daemon.until(lambda: site.ledger(verb="ESCALATE", target=site.root / "later.sh"))
    daemon.stop()
    site.scan()
    assert system_events(site) == ["log-altered"]
    *_, altered, later = path.read_text().splitlines()
    assert "log-altered" in altered and altered[0] in "{2" and "later.sh" in later
    assert not (site.home / "bait").exists()


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_ledger_is_one_error_and_watching_goes_on(site, change):
    site.write("a.sh")
    daemon = site.start()
    daemon.idle()
    site.news()
    CHANGES[change](next(site.logs.glob("provenance/*")))
    site.write("later.txt")
    daemon.settle()
    daemon.stop()
    site.scan()
    assert site.news() == ["ledger-damaged", "created later.txt"]
    assert not (site.logs / "bait").exists()


def test_a_touch_or_a_chmod_is_no_alteration(site):
    site.write("a.sh")
    daemon = site.start()
    for path in filter(os.path.isfile, site.logs.rglob("*")):
        path.touch()
        path.chmod(0o600)
    daemon.stop()
    assert system_events(site) == []


def test_the_whole_folder_may_be_removed(site):
    site.write("a.sh")
    daemon = site.start()
    daemon.idle()
    shutil.rmtree(site.logs)
    site.write("later.txt")
    daemon.until(lambda: site.events(event="created"))
    daemon.stop()
    site.scan()
    assert sorted(site.news()) == ["created later.txt", "ledger-damaged", "log-altered", "log-altered"]


def test_a_log_that_is_closed_for_a_while_is_unwritable_and_not_altered(site):
    site.write("a.sh")
    daemon = site.spawn(command=UNPRIVILEGED_COMMAND)
    (site.logs / "escalations.log").chmod(0)
    site.write("b.sh")
    daemon.until(lambda: "log-unwritable" in daemon.stderr)
    (site.logs / "escalations.log").chmod(0o640)
    daemon.until(lambda: site.events(rule="log-unwritable"))
    assert system_events(site) == ["log-unwritable"]


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_later_day_that_is_planted_is_set_aside_at_once(site, suffix):
    daemon = site.start()
    daemon.idle()
    planted = site.logs / f"provenance/provenance-2099-01-01.ndjson{suffix}"
    planted.write_text("junk\n")
    daemon.until(site.events)
    assert not planted.exists()
    assert [file.read_text() for file in site.logs.glob("provenance/torn-*")] == ["junk\n"]
    daemon.stop()
    site.scan()
    assert site.news() == ["ledger-damaged"]
