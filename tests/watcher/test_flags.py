"""The immutable and append-only flags, and file capabilities."""

import os
import shutil
import struct
import subprocess
import time

import pytest

from compsuite.records import events
from compsuite.watcher import emitter, inotify
from compsuite.watcher.worker import probing
from tests.support.host import tool
from tests.support.rules import RECIPES, append, command, errors, objects, recorded, rule
from tests.support.waiting import wait_for

NET_RAW, SYS_ADMIN = 13, 21


@pytest.fixture
def site(site):
    site.configure(rules=RECIPES["Flags and file capabilities"])
    return site


@pytest.fixture
def chattr(site):
    """Runs `chattr`, and clears every flag in the site at the end."""
    program = tool("chattr")
    if subprocess.run([program, "+a", site.outside], capture_output=True).returncode:
        pytest.skip("needs root, and a file system with flags")
    yield lambda change, *paths: subprocess.run([program, change, *paths], check=True)
    subprocess.run([program, "-R", "-f", "-ia", site.outside, *site.roots])


def set_capability(path, number):
    try:
        os.setxattr(path, "security.capability", struct.pack("<5I", 0x02000001, 1 << number, 0, 0, 0))
    except OSError:
        pytest.skip("needs root, and a file system with file capabilities")


def flag_changes(site):
    events = [event for event in site.events(event="modified") if "flags" in event["changed"]]
    return {(it["path"], *it["previous_flags"], ">", *it["flags"], it["rule"]) for it in events}


def test_flags_of_a_file_a_folder_and_a_root_live_and_across_a_restart(site, backend, chattr):
    paths = site.write("d/a.txt"), site.root / "d", site.root
    site.configure(watch={"rescan_seconds": 0.2})
    chattr("+a", *paths)
    daemon = site.start()
    assert [event["flags"] for event in site.events(event="baseline")] == [["append-only"]] * 2
    chattr("+i", *paths)
    daemon.until(lambda: len(flag_changes(site)) == 3)
    daemon.kill()
    site.scan()
    chattr("-ia", *paths)
    site.scan(), site.scan(full=True)
    steps = (
        ("append-only", ">", "immutable", "append-only", "flags-changed"),
        ("immutable", "append-only", ">", "flag-removed"),
    )
    assert flag_changes(site) == {(str(path), *step) for path in paths for step in steps}
    assert [event["changed"] for event in site.events(event="modified")] == [["flags"]] * 6
    assert "flags changed from immutable and append-only to none" in site.escalations()[0]
    assert "flags=none" in command("log").stdout
    command("verify", "--files")


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_removed_flag_is_found_before_the_next_scan_on_a_kernel_that_sends_no_event(
    site, chattr, monkeypatch, end
):
    for name in ("FILE_MASK", "FOLDER_MASK"):
        monkeypatch.setattr(inotify, name, getattr(inotify, name) & ~inotify.ATTRIB)
    paths = site.write("d/a.txt"), site.root / "d", site.root
    chattr("+i", *paths)
    getattr(site.start(), end)()
    daemon = site.start()
    daemon.catch_up()
    reads = len(site.ledger(verb="READ", target=paths[0]))
    for _ in range(3):
        daemon.catch_up()
    assert len(site.ledger(verb="READ", target=paths[0])) <= reads + 1
    chattr("-i", *paths)
    daemon.until(lambda: len(errors(site)) == 3)
    assert flag_changes(site) == {(str(path), "immutable", ">", "flag-removed") for path in paths}
    assert {event["source"] for event in site.events(severity="Error")} == {"scan"}


def test_what_a_flag_forbids_shows_that_it_was_removed_for_a_moment(site, chattr):
    edited, gone, cut, grown = (site.write(f"{name}.txt") for name in ("edited", "gone", "cut", "grown"))
    chattr("+i", edited, gone), chattr("+a", cut, grown)
    site.scan()
    assert objects("explain", gone, "--event", "deleted")[0]["rule"] == "flag-removed"
    chattr("-ia", edited, gone, cut)
    append(edited, "more"), gone.unlink(), cut.write_text(""), append(grown, "more")
    chattr("+i", edited), chattr("+a", cut)
    site.scan()
    assert sorted(errors(site)) == [
        "deleted gone.txt flag-removed",
        "modified cut.txt flag-removed",
        "modified edited.txt flag-removed",
    ]


def test_entries_without_flags_learn_them_at_the_next_start_with_no_event_and_no_read(
    site, chattr, monkeypatch
):
    def as_released(entry):
        return events.state_of(entry._replace(flags=None, capability=None))

    paths = site.write("d/a.txt"), site.root / "d", site.root
    plain, capable = site.write("plain.txt"), site.write("capable.txt")
    set_capability(capable, NET_RAW)
    chattr("+i", *paths)
    with monkeypatch.context() as patch:
        patch.setattr(emitter, "state_of", as_released)
        wait_until_trusted(site)
    site.news()
    before = len(site.ledger(verb="READ", detail="content") + site.ledger(verb="READ", detail="rehash"))
    site.scan(), site.scan()
    assert site.news() == []
    assert (
        len(site.ledger(verb="READ", detail="content") + site.ledger(verb="READ", detail="rehash")) == before
    )
    assert len(site.ledger(verb="READ", detail="probe", target=plain, bytes=0)) == 1
    chattr("-i", *paths)
    os.setxattr(capable, "user.note", b"x")
    site.scan()
    assert sorted(errors(site)) == [f"modified {name} flag-removed" for name in (".", "d", "d/a.txt")]


def wait_until_trusted(site):
    """Scan once the files are old enough for their ctimes to be trusted, so that none is read again."""
    newest = max(path.stat().st_ctime_ns for path in site.root.rglob("*"))
    wait_for(lambda: time.time_ns() - newest > 2 * probing.FINE_TICK_NS)
    site.scan()


def test_a_new_or_changed_capability_is_told_from_other_attributes(site, backend):
    names = ("gains", "widens", "annotated", "loses", "renamed")
    gains, widens, annotated, loses, renamed = (site.write(f"{name}.txt", name) for name in names)
    for path in (widens, annotated, loses, renamed):
        set_capability(path, NET_RAW)
    site.scan()
    assert objects("explain", widens)[0]["facts"] == ["capability", "new-capability"]
    daemon = site.start()
    set_capability(gains, NET_RAW), set_capability(widens, SYS_ADMIN)
    os.setxattr(annotated, "user.note", b"x"), os.removexattr(loses, "security.capability")
    shutil.copy2(widens, site.outside / "new.txt")
    (site.outside / "new.txt").rename(site.root / "new.txt")
    daemon.until(lambda: len(site.events(event="modified")) == 4 and site.events(event="created"))
    daemon.stop()
    site.configure(
        rules=[*RECIPES["Flags and file capabilities"], rule("has", "Warning", when=["capability"])]
    )
    renamed.rename(site.root / "other.txt")
    site.scan()
    assert sorted(errors(site)) == [
        "created new.txt new-capability",
        "modified gains.txt new-capability",
        "modified widens.txt new-capability",
    ]
    assert recorded(site, rule="has") == ["moved other.txt has"]
