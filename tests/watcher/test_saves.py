"""The same save gets the same verdict, however slowly it is made, and a restored file keeps its age."""

import os
import shutil

import pytest

from tests.support.rules import RECIPES, append, at, errors, rule, scan_at, told
from tests.support.trees import exchange

APPEND_ONLY = RECIPES["Append-only logs"]
RECORDINGS = RECIPES["Final recordings with a retention period"]


@pytest.mark.parametrize(("text", "paged"), [("new\n", True), ("old\nmore\n", False)])
def test_a_slow_save_is_a_modification_of_the_final_name(site, backend, text, paged):
    site.configure(rules=APPEND_ONLY)
    log = site.write("app.log", "old\n")
    daemon = site.start()
    site.write("t.txt", text)
    daemon.settle()
    (site.root / "t.txt").rename(site.root / "u.txt")
    daemon.settle()
    site.news()
    (site.root / "u.txt").rename(log)
    daemon.settle()
    assert site.news() == ["deleted u.txt", "modified app.log"]
    deleted, modified = site.events()[-2:]
    assert (deleted["severity"], deleted["saved_as"], modified["via"]) == (
        "Normal",
        str(log),
        deleted["path"],
    )
    assert errors(site) == ["modified app.log append-only"] * paged


@pytest.mark.parametrize(("minutes", "kinds"), [(59, ["deleted", "modified"]), (61, ["deleted", "moved"])])
def test_an_older_file_that_replaces_another_is_moved_and_meets_the_rules_on_modified(site, minutes, kinds):
    site.configure(rules=APPEND_ONLY)
    log = site.write("app.log", "old\n")
    scan_at(site, "2030-01-01 10:00")
    temporary = site.write("t.txt", "new\n")
    scan_at(site, "2030-01-01 11:00")
    temporary.rename(log)
    scan_at(site, f"2030-01-01 {11 + minutes // 60}:{minutes % 60}")
    assert [event["event"] for event in site.events()[-2:]] == kinds
    assert errors(site) == [f"{kinds[-1]} app.log append-only"]
    assert "old bytes" in site.events()[-1]["reason"]


def test_a_rotation_that_drops_its_oldest_log_is_no_rewrite(site, backend):
    site.configure(rules=APPEND_ONLY)
    daemon = site.start()
    for day in range(4):
        for old, new in (("app.log.1", "app.log.2"), ("app.log", "app.log.1")):
            if (site.root / old).exists():
                (site.root / old).rename(site.root / new)
        site.write("app.log", f"day {day}\n")
        daemon.settle()
    assert errors(site) == []


def test_a_slow_save_under_a_new_name_meets_the_rules_on_created_once(site, backend):
    site.configure(rules=[rule(events=["created"], extensions=["php"])])
    daemon = site.start()
    path = site.write("upload.txt")
    for name in ("shell.php", "index.php"):
        daemon.settle()
        path = path.rename(site.root / name)
    daemon.settle()
    assert errors(site) == ["moved shell.php mine"]


def test_both_names_of_an_exchange_are_recorded(site, backend):
    current = site.write("cur.txt", "old")
    daemon = site.start()
    exchange(current, site.write("new.sh", "new"))
    daemon.settle()
    assert [error.split()[1] for error in errors(site)] == ["new.sh"]


@pytest.mark.parametrize("other", ["outputs/b", "outside/b"])
def test_exchanged_folders_stay_watched(site, other):
    site.write("a/x.txt")
    daemon = site.start()
    (site.home / other).mkdir()
    (site.home / other / "y.txt").write_text("y")
    exchange(site.home / other, site.root / "a")
    daemon.settle()
    for file in list(site.root.rglob("*.txt")):
        file.write_text("edited")
    daemon.settle()


def test_a_file_that_is_changed_and_put_back_is_recorded_as_written(site):
    path = site.write("app.json", "true")
    before = path.stat()
    daemon = site.start()
    with path.open("r+b", buffering=0) as file:
        file.write(b"evil")
        daemon.catch_up()
        os.pwrite(file.fileno(), b"true", 0)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    daemon.settle()
    [event] = site.events(event="modified")
    assert (event["changed"], event["rule"], event["severity"]) == (["written"], "written-back", "Warning")


def test_passes_that_see_a_file_changed_and_put_back_record_it_as_written(site):
    site.configure(watch={"backend": "poll"})
    path = site.write("app.json", "true")
    before = path.stat()
    daemon = site.start()
    daemon.catch_up()
    daemon.until(lambda: append(path, "x") or daemon.daemon.watcher.waiting)
    path.write_text("true")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    daemon.settle()
    assert [event["changed"] for event in site.events(event="modified")] == [["written"]]


def test_an_open_without_a_write_and_an_equal_replacement_are_no_write(site):
    path = site.write("app.json", "true")
    daemon = site.start()
    path.open("r+b").close()
    daemon.settle()
    os.rename(shutil.copy2(path, site.root / "t"), path)
    daemon.settle()
    assert site.news() == ["baseline app.json"]


@pytest.mark.parametrize(("content", "paged"), [("call", []), ("other", ["recordings-are-kept"])])
def test_a_file_that_returns_with_its_hash_and_mtime_keeps_its_age(site, content, paged):
    site.configure(rules=RECORDINGS)
    call = site.other_root / "call.wav"
    with at("2030-01-01") as clock:
        site.scan()
        call.write_text("call")
        site.scan()
        backup = shutil.move(call, site.outside)
        clock.tick(34 * 86_400)
        site.scan()
        assert len(errors(site)) == 1
        clock.tick(3 * 86_400)
        call.write_text(content)
        shutil.copystat(backup, call)
        site.scan()
        call.unlink()
        clock.tick(55 * 86_400)
        site.scan()
    assert [error.split()[-1] for error in errors(site)[1:]] == paged
    assert len(told(site, event="deleted")) == 2


def test_a_slow_save_whose_names_look_like_a_rotation_is_a_save(site, backend):
    site.configure(rules=[rule(when=["rewritten"])])
    final = site.write("job.1", "old\n")
    daemon = site.start()
    temporary = site.write("job.0", "new\n")
    daemon.settle()
    temporary.rename(final)
    daemon.settle()
    assert errors(site) == ["modified job.1 mine"]


@pytest.mark.parametrize(
    ("backend", "how"),
    [("watchdog", "rename"), ("watchdog", "copy"), ("poll", "rename")],
    indirect=["backend"],
)
def test_a_file_that_is_changed_and_replaced_by_its_backup_is_recorded_as_written(site, backend, how):
    path = site.write("app.json", "true")
    backup = shutil.copy2(path, site.outside)
    daemon = site.start()
    daemon.catch_up()
    daemon.idle()
    daemon.until(lambda: append(path, "x") or daemon.daemon.watcher.waiting)
    if how == "rename":
        os.rename(backup, path)
    else:
        path.unlink()
        shutil.copy2(backup, path)
    daemon.settle()
    assert [event["changed"] for event in site.events(event="modified")] == [["written"]]


def test_a_slow_save_by_an_exchange_has_no_deletion_to_warn_of(site, backend):
    site.configure(rules=APPEND_ONLY)
    log = site.write("app.log", "old\n")
    daemon = site.start()
    temporary = site.write("t.txt", "new\n")
    daemon.settle()
    exchange(temporary, log)
    temporary.unlink()
    daemon.settle()
    [deleted] = site.events(event="deleted")
    assert (deleted["severity"], deleted.get("saved_as")) == ("Normal", str(log))
    assert errors(site) == ["modified app.log append-only"]
