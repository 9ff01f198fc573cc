"""`status` on folders that the daemon wrote."""

import datetime
import json
import signal

import pytest
from freezegun import freeze_time

from compsuite.errors import CannotWork
from compsuite.provenance import search
from compsuite.provenance.folder import LogFolder
from compsuite.query.status import read_status, status_text


def status(site):
    return read_status(LogFolder(str(site.logs)))


def counts(site):
    return {name: len(site.events(severity=name)) for name in ("Normal", "Warning", "Error")}


def test_the_command_follows_a_daemon_through_its_life(site):
    assert "no such folder" in site.cli("status", code=3).stderr
    site.write("a.sh")
    daemon = site.spawn()
    assert f"{site.root}: ok" in site.cli("status").stdout
    daemon.send(signal.SIGSTOP)
    with freeze_time(datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=700)):
        assert [status(site)[key] for key in ("daemon", "alive", "healthy")] == ["stale", True, False]
    daemon.kill()
    reported = json.loads(site.cli("status", "--json", "--logs", site.logs, code=1).stdout)
    assert (reported["daemon"], reported["alive"], reported["today"]["Error"]) == ("crashed", False, 1)
    assert reported["last_seal"]["commit"] == site.ledger(verb="SEAL")[-1]["commit"]


def test_a_stopped_daemon_and_another_holder_of_the_lock_are_not_alive(site):
    site.start().stop()
    assert status(site)["daemon"] == "stopped"
    (folder := LogFolder(str(site.logs))).claim()
    assert status(site)["daemon"] == "stopped"
    folder.release()


def test_a_lost_root_is_unhealthy_until_it_is_back(site):
    site.write("a.txt")
    daemon = site.start()
    site.root.rename(site.outside / "away")
    daemon.until(lambda: site.events(rule="root-lost"))
    assert status(site)["problems"] == [
        f"{site.root} is lost. Mount or restore it, or run `compsuite accept-root`."
    ]
    assert [root["health"] for root in status(site)["roots"]] == ["ok", "lost"]
    (site.outside / "away").rename(site.root)
    daemon.until(lambda: site.events(rule="root-restored"))
    assert status(site)["healthy"]


def test_the_counts_are_todays_across_restarts_and_midnight(site):
    with freeze_time("2031-05-01 23:00", tick=True):
        site.write("yesterday.sh")
        site.scan()
    with freeze_time("2031-05-02 01:00", tick=True):
        assert status(site)["today"] == {"day": "2031-05-02", "Normal": 0, "Warning": 0, "Error": 0}
        site.write("one.txt")
        site.scan()
        daemon = site.start()
        site.write("two.txt")
        daemon.settle()
        assert (status(site)["today"]["Normal"], status(site)["today"]["Error"]) == (2, 0)


@pytest.mark.parametrize("checkpoint", [None, b"", b'{"format":1,"through":7,\n"state":[],\n', "as it is"])
def test_it_agrees_with_the_logs_whatever_the_checkpoint_and_the_names(site, monkeypatch, checkpoint):
    monkeypatch.setattr(search, "BLOCK_BYTES", 1000)
    site.write("before.txt")
    site.scan()
    daemon = site.start()
    for name in ('"verb":"SEAL"', '"event":"system"', '"event":{"severity":"Error"', "\udcff\n.sh", "ok.txt"):
        site.write(name)
    daemon.settle()
    daemon.kill()
    if checkpoint is None:
        (site.logs / ".state.json").unlink()
    elif isinstance(checkpoint, bytes):
        (site.logs / ".state.json").write_bytes(checkpoint)
    assert counts(site).items() <= status(site)["today"].items()
    assert status(site)["last_seal"]["commit"] == len(site.ledger(verb="SEAL"))


def test_junk_and_an_unfinished_commit_are_not_counted(site):
    site.write("a.txt")
    site.scan()
    [ledger] = site.logs.glob("provenance/provenance-*")
    [event] = [line for line in ledger.read_bytes().splitlines(keepends=True) if b'"CLASSIFY"' in line]
    before = status(site)
    with ledger.open("ab") as file:
        file.write(b'{"verb":"SEAL"}\n"verb":"RUN"\n\0\0\n' + event + event[:300])
    assert status(site)["today"] == before["today"]
    assert status(site)["last_seal"]["ts"] == before["last_seal"]["ts"]


def test_a_checkpoint_from_beyond_the_ledgers_end_is_not_believed(site):
    site.scan()
    [ledger] = site.logs.glob("provenance/provenance-*")
    old, commits = ledger.read_bytes(), len(site.ledger(verb="SEAL"))
    site.write("a.txt")
    site.scan()
    ledger.write_bytes(old)
    assert status(site)["last_seal"]["commit"] == commits


def test_it_needs_no_index_writes_nothing_and_escapes_names(site):
    site.configure(watch={"roots": [str(root := site.home / "a\x1b[2J\nb")]})
    root.mkdir()
    site.scan()
    checkpoint = site.logs / ".state.json"
    checkpoint.write_bytes(b"".join(checkpoint.read_bytes().splitlines(keepends=True)[:2]))
    # What comes before the checkpoint is not read, so spoiling it changes nothing.
    [ledger] = site.logs.glob("provenance/provenance-*")
    ledger.write_bytes(ledger.read_bytes().replace(b'"detail":"start"', b'"detail":"strat!'))
    before = {path: path.stat().st_ctime_ns for path in (site.logs, *site.logs.rglob("*"))}
    assert r"a\u001b[2J\u000ab: ok" in status_text(status(site))
    assert before == {path: path.stat().st_ctime_ns for path in (site.logs, *site.logs.rglob("*"))}


def test_a_failing_sink_is_unhealthy_and_its_backlog_shows_until_it_is_delivered(site):
    works = site.outside / "works"
    site.configure(sinks=[{"name": "pager", "type": "command", "argv": ["test", "-e", str(works)]}])
    site.write("a.sh")
    site.scan()
    daemon = site.start()
    site.write("b.sh")
    site.other_root.rmdir()
    daemon.until(lambda: len(site.escalations()) == 3)
    assert status(site)["sinks"] == [{"name": "pager", "backlog": 3, "failing": True}]
    assert "The sink pager is failing" in status_text(status(site))
    works.touch()
    daemon.until(lambda: status(site)["sinks"] == [{"name": "pager", "backlog": 0, "failing": False}])


def test_a_checkpoint_that_was_edited_into_nonsense_is_a_clear_error(site):
    site.scan()
    checkpoint = site.logs / ".state.json"
    checkpoint.write_text(checkpoint.read_text().replace("heartbeat_seconds", "other"))
    with pytest.raises(CannotWork, match="compsuite verify"):
        status(site)
