"""What a start does after a crash or damage. Each test is a row of the table in docs/guarantees.md."""

import hashlib
import os
import shutil
import time

import pytest
from freezegun import freeze_time

from compsuite import CannotWork
from compsuite.install.init import install
from tests.support.waiting import wait_for


@pytest.fixture
def stopped(site):
    """A site whose last run stopped cleanly."""
    site.write("a.sh")
    site.write("b.txt")
    site.scan()
    site.news()
    return site


@pytest.fixture
def crashed(site):
    """A site whose daemon was killed."""
    daemon = site.start()
    daemon.idle()
    site.write("a.sh")
    daemon.settle()
    daemon.kill()
    site.news()
    return site


def ledger(site):
    return max(site.logs.glob("provenance/provenance-*"))


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def restart_twice(site):
    """Scan twice and return the new events. The second scan shows that nothing is reported again."""
    site.scan()
    site.scan()
    return site.news()


def torn_files(site):
    """Return the contents of the files that recovery has set aside. Each must be named after its hash."""
    files = list(site.logs.glob("provenance/torn-*"))
    assert all(file.name == f"torn-{hashlib.sha256(file.read_bytes()).hexdigest()}" for file in files)
    return [file.read_bytes() for file in files]


def change_key(site, previous_keys):
    """Replace the key pair with a new one, and keep the old one as old.key and old.pub."""
    site.public_key.rename(site.home / "config/old.pub")
    (site.home / "config/seal.key").rename(site.home / "config/old.key")
    install(str(site.config), [], None)
    site.configure(seal={"previous_keys": previous_keys})


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_restart_repeats_nothing_and_reads_no_unchanged_file(site, end):
    file = site.write("a.sh")
    wait_for(lambda: time.time() - file.stat().st_ctime > 0.1, "the file's last tick to pass")
    getattr(site.spawn(), end)()
    site.news()
    assert restart_twice(site) == (["unclean-stop"] if end == "kill" else [])
    assert len(site.ledger(verb="READ", target=file)) == len(site.escalations()) == 1


@pytest.mark.parametrize(
    ("damage", "rule"),
    [
        (lambda path: path.unlink(), "checkpoint-missing"),
        (lambda path: os.truncate(path, 100), "checkpoint-damaged"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"b.txt", b"c.txt")), "checkpoint-damaged"),
        (
            lambda path: path.write_bytes(path.read_bytes().replace(b'"days":', b'"days":1,"x":')),
            "checkpoint-damaged",
        ),
        (lambda path: path.write_bytes(b"[" * 100_000), "checkpoint-damaged"),
    ],
)
def test_a_bad_checkpoint_is_one_event_and_the_state_comes_from_the_ledger(stopped, damage, rule):
    damage(stopped.logs / ".state.json")
    assert restart_twice(stopped) == [rule]


def test_an_older_checkpoint_put_back_is_noticed(stopped):
    old = (stopped.logs / ".state.json").read_bytes()
    stopped.write("c.txt")
    stopped.scan()
    (stopped.logs / ".state.json").write_bytes(old)
    assert restart_twice(stopped) == ["created c.txt", "checkpoint-damaged"]


def test_half_a_commit_is_set_aside_as_a_crash(crashed):
    last = ledger(crashed).read_bytes().splitlines(keepends=True)[-1]
    half = b'{"prev":"%b","parent_' % hashlib.sha256(last).hexdigest().encode()
    append(ledger(crashed), half)
    assert restart_twice(crashed) == ["unclean-stop"]
    assert torn_files(crashed) == [half]


def test_junk_after_a_clean_stop_is_set_aside_as_damage(stopped):
    append(ledger(stopped), b"junk\n")
    assert restart_twice(stopped) == ["ledger-damaged"]
    assert torn_files(stopped) == [b"junk\n"]


def test_commits_under_another_key_are_set_aside_and_never_applied(stopped):
    before, config = ledger(stopped).read_bytes(), stopped.home / "config"
    shutil.copytree(stopped.logs, stopped.outside / "logs")
    shutil.copytree(config, stopped.outside / "config")
    change_key(stopped, ["old.pub"])
    stopped.write("c.txt")
    stopped.scan()
    forged = ledger(stopped).read_bytes()
    for name in ("logs", "config"):
        shutil.rmtree(stopped.home / name)
        (stopped.outside / name).rename(stopped.home / name)
    ledger(stopped).write_bytes(forged)
    assert restart_twice(stopped) == ["ledger-damaged", "created c.txt"]
    assert torn_files(stopped) == [forged.removeprefix(before)]


def test_damage_further_back_stays_in_place_and_is_reported_once(stopped):
    damaged = ledger(stopped).read_bytes().replace(b"b.txt", b"c.txt", 1)
    ledger(stopped).write_bytes(damaged)
    assert restart_twice(stopped) == ["ledger-damaged"]
    assert ledger(stopped).read_bytes().startswith(damaged)


def test_a_ledger_cut_back_to_an_earlier_seal_is_noticed(stopped):
    before = ledger(stopped).read_bytes()
    (stopped.root / "b.txt").rename(stopped.root / "c.txt")
    stopped.scan()
    ledger(stopped).write_bytes(before)
    assert restart_twice(stopped) == ["moved c.txt", "ledger-damaged", "log-altered", "moved c.txt"]


@pytest.mark.parametrize(
    "wipe",
    [
        os.unlink,
        lambda path: os.truncate(path, 0),
        lambda path: path.symlink_to(path.rename("elsewhere").absolute()),
    ],
    ids=["gone", "emptied", "made a link"],
)
def test_a_ledger_that_is_wiped_is_damage_and_no_crash(stopped, wipe):
    wipe(ledger(stopped))
    news = restart_twice(stopped)
    assert (news.count("ledger-damaged"), news.count("unclean-stop")) == (1, 0)


def test_a_folder_in_the_checkpoints_place_does_not_stop_the_recording(stopped):
    (stopped.logs / ".state.json").unlink()
    (stopped.logs / ".state.json").mkdir()
    stopped.write("c.txt")
    assert restart_twice(stopped) == ["checkpoint-missing", "created c.txt"]
    assert stopped.ledger(verb="WRITE", target=".state.json")[-1]["error"] == "Is a directory"


@pytest.mark.parametrize("day", [1, 2])
def test_a_missing_day_is_reported_once(site, day):
    for number in (1, 2, 3):
        with freeze_time(f"2030-01-0{number}", tick=True):
            site.scan()
    (site.logs / f"provenance/provenance-2030-01-0{day}.ndjson").unlink()
    with freeze_time("2030-01-03 12:00", tick=True):
        assert restart_twice(site) == ["ledger-damaged"]


@pytest.mark.parametrize(
    "lose", [lambda data: data[:-50], lambda data: data[:-50] + bytes(50)], ids=["cut", "zeroed"]
)
def test_lines_that_a_crash_lost_are_written_again(crashed, lose):
    logs = {path: path.read_bytes() for path in crashed.logs.glob("*.log")}
    for path, data in logs.items():
        path.write_bytes(lose(data))
    assert restart_twice(crashed) == ["unclean-stop"]
    assert all(path.read_bytes().startswith(data) for path, data in logs.items())


def test_an_edit_is_not_taken_for_a_crash(crashed):
    log = crashed.logs / "escalations.log"
    log.write_bytes(log.read_bytes().replace(b"a.sh", b"b.sh"))
    assert restart_twice(crashed) == ["unclean-stop", "log-altered"]


def test_a_staged_file_without_its_commit_is_discarded(crashed):
    staged = [
        crashed.logs / name for name in (".state.json.staged", "reflections/daily-2030-01-01.md.staged")
    ]
    for path in staged:
        path.write_text("half")
    assert restart_twice(crashed) == ["unclean-stop"]
    assert not any(path.exists() for path in staged)


def test_a_new_key_is_one_error(stopped):
    change_key(stopped, ["old.pub"])
    assert restart_twice(stopped) == ["key-changed", "config-changed"]


def test_without_the_old_key_the_writer_refuses_and_names_it(stopped):
    before = ledger(stopped).read_bytes()
    fingerprint = install(str(stopped.config), [], None).fingerprint
    change_key(stopped, [])
    with pytest.raises(CannotWork, match=fingerprint):
        stopped.scan()
    assert ledger(stopped).read_bytes() == before


def test_a_rule_named_like_a_record_forces_no_checkpoint(site):
    site.configure(rules=[{"name": "prune", "severity": "Error", "paths": ["*.txt"]}])
    daemon = site.start()
    daemon.until(lambda: site.ledger(verb="WRITE", detail="checkpoint"))
    for name in ("a.txt", "b.txt"):
        site.write(name)
        daemon.settle()
    assert len(site.ledger(verb="CLASSIFY", detail="prune")) == 2
    assert len(site.ledger(verb="WRITE", detail="checkpoint")) == 1
