"""The facts that `when` can name, found on real files."""

import os
import struct
import sys

import pytest

from compsuite.provenance.reading import CHUNK_BYTES
from tests.support.rules import ELF, RECIPES, append, errors, recorded, rule


def pe_program(offset):
    return (b"MZ".ljust(0x3C, b"\0") + struct.pack("<I", offset)).ljust(offset, b"\0") + b"PE\0\0\x64\x86"


def test_programs_are_known_by_their_content_from_a_single_read(site):
    programs = [
        ELF,
        pe_program(0x80),
        pe_program(CHUNK_BYTES - 2),
        b"\xcf\xfa\xed\xfe\7\0\0\1",
        b"\xca\xfe\xba\xbe\0\0\0\2",
    ]
    others = [
        b"MZ",
        b"MZ is for Mozambique. " * 20,
        pe_program(0x80)[:-3],
        b"\xca\xfe\xba\xbe\0\0\0\x41",
        b" " + ELF,
    ]
    for number, content in enumerate(programs + others):
        site.write(f"{number}.wav", content)
    site.write("real.txt", open(sys.executable, "rb").read(8192))  # noqa: SIM115
    site.scan()
    assert sorted(errors(site)) == [
        f"baseline {name} executable-content" for name in (*(f"{n}.wav" for n in range(5)), "real.txt")
    ]
    assert len(site.ledger(verb="READ", target=site.root / "2.wav")) == 1


def test_a_program_too_large_to_hash_is_still_one(site):
    site.configure(watch={"max_hash_gib": 1e-5})
    site.write("a.wav", ELF + bytes(50_000))
    site.scan()
    assert errors(site) == ["baseline a.wav executable-content"]
    assert site.events()[0]["sha256"] is None
    assert site.ledger(verb="READ", detail="probe")[0]["bytes"] == 4096


@pytest.mark.parametrize("lose_checkpoint", [False, True])
def test_content_facts_follow_a_file_that_is_moved_without_a_read(site, lose_checkpoint):
    site.configure(rules=RECIPES["Programs in one folder only, and no scripts elsewhere"])
    site.write("tools/a.txt", ELF)
    site.write("tools/b.txt", "#!/bin/sh\n")
    site.scan()
    assert errors(site) == []
    if lose_checkpoint:
        (site.logs / ".state.json").unlink()
    (site.root / "tools").rename(site.root / "calls")
    site.scan()
    assert sorted(errors(site)) == ["moved calls/a.txt executable-content", "moved calls/b.txt script"]
    site.write("calls/a.txt", "plain")
    (site.root / "calls/b.txt").unlink()
    site.scan()
    assert len(errors(site)) == 2


def test_setuid_and_world_writable_follow_the_mode_bits(site):
    for name, mode in {"open.txt": 0o666, "uid.txt": 0o4755, "gid.txt": 0o2755, "plain.txt": 0o775}.items():
        site.write(name).chmod(mode)
    for name, mode in {"shared": 0o2775, "drop": 0o777}.items():
        (site.root / name).mkdir()
        (site.root / name).chmod(mode)
    (site.root / "link.txt").symlink_to("plain.txt")
    site.scan()
    assert sorted(errors(site)) == ["baseline gid.txt setuid", "baseline uid.txt setuid"]
    assert sorted(recorded(site, severity="Warning")) == [
        "baseline drop world-writable",
        "baseline open.txt world-writable",
    ]


def test_backdated_needs_new_content_and_an_mtime_that_did_not_advance(site):
    names = ["same.txt", "earlier.txt", "honest.txt", "touched.txt"]
    for name in names:
        os.utime(site.write(name, "one"), (5000, 5000))
    site.scan()
    os.utime(site.write("same.txt", "two"), (5000, 5000))
    os.utime(site.write("earlier.txt", "three"), (4000, 4000))
    site.write("honest.txt", "two")
    os.utime(site.root / "touched.txt", (4000, 4000))
    site.scan()
    assert sorted(recorded(site, event="modified")) == [
        "modified earlier.txt backdated",
        "modified honest.txt default",
        "modified same.txt backdated",
        "modified touched.txt default",
    ]


def append_rotate_and_rewrite(site, settle):
    log = site.root / "app.log"
    append(log, "two\n")
    settle()
    append(log, "written just before the rotation\n")
    log.rename(site.root / "app.log.1")
    site.write("app.log", "a new start\n")
    settle()
    assert errors(site) == []
    assert [event["previous_path"] for event in site.events(event="moved")] == [str(log)]
    os.truncate(log, 5)
    settle()
    with open(log, "r+") as file:
        file.write("A new and longer\n")
    settle()
    assert errors(site) == ["modified app.log append-only"] * 2


def test_an_append_only_log_live(site, backend):
    site.configure(rules=RECIPES["Append-only logs"])
    site.write("app.log", "one\n")
    append_rotate_and_rewrite(site, site.start().settle)


def test_an_append_only_log_across_restarts(site):
    site.configure(rules=RECIPES["Append-only logs"])
    site.write("app.log", "one\n")
    site.scan()
    append_rotate_and_rewrite(site, site.scan)


def test_rewritten_is_exact_wherever_the_old_content_ends_in_a_chunk(site):
    site.configure(rules=RECIPES["Append-only logs"])
    sizes = [0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1]
    for size in sizes:
        site.write(f"kept{size}.log", b"x" * size)
        site.write(f"edited{size}.log", b"x" * size)
    site.write("saved.log", "old")
    site.scan()
    for size in sizes:
        site.write(f"kept{size}.log", b"x" * size + b"more")
        site.write(f"edited{size}.log", b"x" * (size - 1) + b"ymore")
    site.write("tmp", "old and new").rename(site.root / "saved.log")
    site.scan()
    assert sorted(errors(site)) == [f"modified edited{size}.log append-only" for size in sizes[1:]]


def test_a_rename_does_not_hide_a_rewrite(site):
    site.configure(rules=RECIPES["Append-only logs"])
    log = site.write("app.log", "one\n")
    daemon = site.start()
    log.rename(site.root / "app.log.1").write_text("two\nthree\n")
    daemon.settle()
    assert errors(site) == ["modified app.log.1 append-only"]


def test_a_transient_file_has_its_fact_and_no_age(site):
    site.configure(rules=[rule(when=["transient"], max_age="1s", except_owners=[0, os.getuid()])])
    daemon = site.start()
    site.write("a.txt").unlink()
    daemon.until(lambda: len(errors(site)) == 2)
    assert errors(site) == ["created a.txt mine", "deleted a.txt mine"]


@pytest.mark.skipif(not hasattr(os, "setxattr"), reason="Linux only")
def test_acls_and_extended_attributes_are_seen(site, backend):
    site.configure(rules=[rule(changed=["xattrs"])])
    file, folder = site.write("d/a.txt"), site.root / "d"
    daemon = site.start()
    entries = [(0x01, 6, -1), (0x02, 4, 12345), (0x04, 4, -1), (0x10, 4, -1), (0x20, 4, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    changes = [(file, "user.note", b"x"), (file, "system.posix_acl_access", acl)]
    for number, change in enumerate([*changes, (folder, "system.posix_acl_default", acl)], 1):
        os.setxattr(*change)
        daemon.until(lambda number=number: len(errors(site)) == number)
    file.chmod(0o600)
    append(site.write("d/b.txt"), "x")
    daemon.settle()
    assert errors(site)[:3] == ["modified d/a.txt mine"] * 2 + ["modified d mine"]


def test_a_busy_log_that_is_rotated_between_a_poll_and_its_overdue_probe_is_not_rewritten(site):
    watch = {"backend": "poll", "poll_seconds": 1, "max_wait_seconds": 0.3}
    site.configure(rules=RECIPES["Append-only logs"], watch=watch)
    log = site.write("app.log", "one\n")
    daemon = site.start()
    append(log, "two\n")
    daemon.until(lambda: daemon.daemon.watcher.waiting, "a pass to see the append")
    log.rename(site.root / "app.log.1")
    site.write("app.log", "a new start\n")
    daemon.settle()
    assert site.news() == ["baseline app.log", "moved app.log.1", "modified app.log.1", "created app.log"]
