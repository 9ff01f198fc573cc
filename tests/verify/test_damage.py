"""Files removed, added or replaced by junk: each gives a located failure."""

import gzip
import json
import os
import shutil
import tracemalloc

import pytest

from compsuite.verify import CannotCheck, keys, render_report, verify
from tests.verify.checks import append, check, contents, failed, files, lines_of, places
from tests.verify.forger import DAYS, Forger, classify, dumps, error, ledger_of, rechain, record, write

LOGS = [ledger_of(DAYS[1]), ledger_of(DAYS[-1]), f"audit-{DAYS[1]}.log", "escalations.log", ".state.json"]
DEEP = b"[" * 1010 + b"]" * 1010


@pytest.mark.parametrize("day", DAYS[:-1])
def test_a_day_removed_with_all_its_files(stopped, day):
    for pattern in (f"*{day}*", f"*{day.replace('-', '')}*"):
        for file in list(stopped.logs.rglob(pattern)):
            file.unlink()
    assert (ledger_of(DAYS[DAYS.index(day) + 1]), 1) in places(check(stopped, ledger_only=True))


def test_the_last_day_removed_leaves_files_without_a_record(stopped):
    for file in list(stopped.logs.rglob(f"*{DAYS[-1]}*")):
        file.unlink()
    assert {"escalations.log", ".state.json"} <= files(check(stopped))


def test_each_file_removed(stopped):
    for name, data in contents(stopped.logs).items():
        (stopped.logs / name).unlink()
        report = check(stopped)
        assert name in files(report) or (name.startswith("provenance/") and not report.ok), name
        (stopped.logs / name).write_bytes(data)


@pytest.mark.parametrize(
    "name",
    [
        "notes.txt",
        "audit-2026-02-01.log",
        "audit-2027-01-01.log.gz",
        "escalations.log.gz",
        "export.json",
        "findings/deep/F-1.md",
        "provenance/base-2026-02-01.json",
        "provenance/provenance-2026-02-01.ndjson",
        "provenance/provenance-2027-01-01.ndjson",
        f"{ledger_of(DAYS[0])}.gz",
        "provenance/torn-0",
        "reflections/daily-2026-03-04.md",
        "reflections/reflection-000001-20260301T000000Z.md",
        "reflections/reflection-000099-20260304T120000Z.md",
        ".control",
        ".lock-0123456789abcdef",
    ],
)
def test_a_file_added(running, name):
    (running.logs / name).parent.mkdir(parents=True, exist_ok=True)
    (running.logs / name).write_text("planted\n")
    assert name in files(check(running))
    running.stop()
    assert name in files(check(running))


@pytest.mark.parametrize("name", LOGS[1:])
@pytest.mark.parametrize(
    "junk", [b"\n", bytes(range(256)) * 9, DEEP + b"\n", b"[" * 100_000 + b"\n"], ids=len
)
def test_junk_at_the_start_or_the_end(stopped, name, junk):
    data = (stopped.logs / name).read_bytes()
    for damaged in (junk, junk + data, data + junk):
        (stopped.logs / name).write_bytes(damaged)
        assert name in files(check(stopped))


@pytest.mark.parametrize("name", LOGS[1:])
def test_a_huge_line_is_not_held_in_memory(stopped, name, patch_verifier):
    patch_verifier("MAX_COMMIT_BYTES", 1 << 20)
    patch_verifier("JOB_BYTES", 1)
    patch_verifier("MAX_CHILDREN", 0)  # tracemalloc does not see a child's memory.
    append(stopped.logs / name, b"x")
    os.truncate(stopped.logs / name, 32 << 20)
    tracemalloc.start()
    try:
        assert [failure.file for failure in check(stopped).failures] in ([name], [name, name])
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", [*LOGS[1:], "provenance", "reflections"])
@pytest.mark.parametrize("kind", ["link", "fifo", "folder"])
def test_a_file_swapped_for_something_else(stopped, tmp_path, name, kind):
    path = stopped.logs / name
    path.rename(tmp_path / "moved")
    if kind == "link":
        path.symlink_to(tmp_path / "moved")
    else:
        (os.mkfifo if kind == "fifo" else os.mkdir)(path)
    assert not check(stopped).ok


@pytest.mark.parametrize("target", ["../secret", "reflections/../../secret", "{home}/secret", "door/secret"])
@pytest.mark.parametrize("where", [{}, {"offset": 0}])
def test_a_target_outside_the_folder_is_not_read(forger, tmp_path, target, where):
    (tmp_path / "secret").write_bytes(b"private")
    if target.startswith("door"):
        (forger.logs / "door").symlink_to(tmp_path)
    forger.commit(write(target.format(home=tmp_path), "finding", b"private", **where))
    forger.stop()
    assert any(target[-7:] in failure.file + failure.found for failure in check(forger).failures)


@pytest.mark.parametrize("value", [2**64 - 1, "\0/" * 150, "DEEP"], ids=lambda v: repr(v)[:9])
def test_any_value_in_any_field_gives_a_report(tmp_path, value):
    forger = Forger(tmp_path)
    forger.start()
    state = {"log": "escalations.log", "length": 0}
    forger.commit(*error("", rule="log-altered", event="system", state=state), classify(type="file"))
    forger.commit(record("RETAIN", "base", "prune", day="2026-01-01", last_commit=0, last_hash=""))
    forger.stop()
    file = forger.logs / ledger_of(DAYS[0])
    original = file.read_bytes()
    for path in sorted({path for line in lines_of(file) for path in _paths(json.loads(line))}):
        file.write_bytes(original)
        rechain(forger.logs, lambda fields, path=path: _put(fields, path, value), forger.key)
        file.write_bytes(file.read_bytes().replace(b'"DEEP"', DEEP))
        report = check(forger, files="watch" not in path)
        assert render_report(report).splitlines()[-1].startswith(("PASS", "FAIL: ")), path
        assert json.loads(dumps(report.as_data()))["ok"] is report.ok


def _paths(fields: dict, above=()):
    for name, value in fields.items():
        yield (*above, name)
        if isinstance(value, dict):
            yield from _paths(value, (*above, name))


def _put(fields, path, value) -> None:
    if isinstance(fields, dict) and path[0] in fields:
        if path[1:]:
            _put(fields[path[0]], path[1:], value)
        else:
            fields[path[0]] = value


@pytest.mark.parametrize("name", LOGS[:3])
def test_a_broken_gzip_file(stopped, name):
    packed = gzip.compress((stopped.logs / name).read_bytes())
    (stopped.logs / name).unlink()
    for broken in (b"", b"junk", packed[:-30], packed[:-1], packed + b"junk", packed[:40] + packed[41:]):
        (stopped.logs / f"{name}.gz").write_bytes(broken)
        report = check(stopped)
        assert f"{name}.gz" in files(report) or (not broken and not report.ok), broken


def test_an_empty_or_missing_folder_has_no_verdict(tmp_path):
    (tmp_path / "provenance").mkdir()
    (tmp_path / ".gitignore").write_text("*\n")
    for folder in (tmp_path, tmp_path / "missing", tmp_path / ".gitignore"):
        with pytest.raises(CannotCheck, match="no ledger"):
            verify(folder)


def test_logs_without_their_ledger_fail(stopped):
    shutil.rmtree(stopped.logs / "provenance")
    assert "chain" in failed(check(stopped)) & failed(check(stopped, ledger_only=True))


def test_logs_beside_an_emptied_ledger_fail(forger):
    forger.stop()
    (forger.logs / ledger_of(DAYS[0])).write_bytes(b"")
    assert ".state.json" in files(check(forger))


def test_names_stay_inert_text(stopped):
    (stopped.logs / os.fsdecode(b"a\x1b[2J\nPASS\xe2\x80\xae\xff")).touch()
    report = check(stopped)
    assert "    a\\x1b[2J\\nPASS\\u202e\\xff:1: expected no such file" in render_report(report)
    assert report.as_data()["failures"][0]["file"] == "a\x1b[2J\nPASS\u202e\\xff"


def test_failures_beyond_the_first_twenty_are_counted(stopped):
    for number in range(25):
        (stopped.logs / str(number)).touch()
    report = check(stopped)
    assert (len(report.failures), report.as_data()["failures_omitted"]) == (20, 5)
    assert "and 5 more" in render_report(report)


def test_memory_does_not_grow_with_the_ledger(forger, patch_verifier):
    patch_verifier("signer_of", keys.signer_of.__wrapped__)  # The tests' cache of signatures would grow.
    patch_verifier("MAX_COMMITS_REMEMBERED", 8)
    patch_verifier("CHUNK_BYTES", 4096)
    patch_verifier("JOB_BYTES", 4096)
    patch_verifier("MAX_CHILDREN", 0)
    peaks = []
    for rounds in (20, 100):
        for _ in range(rounds):
            forger.commit(classify())
            forger.reflect()
        tracemalloc.start()
        assert check(forger).ok
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 20_000
