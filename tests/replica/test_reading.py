"""`fleet`, `fetch`, `verify --replica` and `status` on a copy, with a replica that is a folder."""

import gzip
import json
import os
import random
import re
import shutil

import pytest

from compsuite.errors import CannotWork, UsageError
from compsuite.records.replica import object_key
from compsuite.replica import fleet
from compsuite.replica.anchors import replica_anchors
from compsuite.replica.folder_store import FolderStore
from compsuite.replica.objects import MAX_OBJECT_BYTES, MAX_PART_BYTES, Part, pack, unpack
from compsuite.replica.store import StoreError
from compsuite.verify import chain
from tests.replica.helpers import as_json, in_an_hour, is_caught_up, problems, replace_file
from tests.report.pages import HOSTILE, Page, invoke
from tests.support.host import PROJECT
from tests.support.site import Site
from tests.verify.forger import Key, rechain


def test_a_host_is_alive_then_silent_and_a_copy_says_the_same(site, replica):
    daemon = site.start()
    site.write("a.sh")
    daemon.settle()
    site.other_root.rmdir()
    daemon.until(lambda: site.events(rule="root-lost") and is_caught_up(daemon))
    row = replica.row(code=0)
    assert (row["state"], row["verified"], row["open_findings"]) == ("alive", True, 2)
    assert row["lost_roots"] == [str(site.other_root)]

    plain = shutil.copytree(site.logs, site.outside / "plain", ignore=shutil.ignore_patterns(".control"))
    copies = plain, replica.fetch()
    daemon.kill()
    for copy in copies:
        (status,) = as_json("status", "--logs", copy, code=1)
        assert (status["daemon"], status["copy"], len(status["problems"])) == ("running", True, 1)
    assert as_json("status", code=1)[0]["daemon"] == "crashed"
    with in_an_hour():
        assert replica.row()["state"] == "silent"
        assert [as_json("status", "--logs", it, code=1)[0]["daemon"] for it in copies] == ["silent"] * 2
    site.start().stop()
    with in_an_hour():
        assert replica.row()["state"] == "stopped"


def test_a_clock_that_is_ahead_does_not_keep_a_dead_host_alive(site, replica):
    with in_an_hour() as clock:
        clock.tick(86_400)
        daemon = site.start(ready=False)
        daemon.until(replica.objects)
        daemon.kill()
    with in_an_hour():
        row = replica.row()
    assert row["state"] == "silent" and "ahead" in row["notes"][0]


def test_each_host_gets_its_own_row_whatever_is_wrong_with_the_others(site, replica):
    site.scan()
    with Site(site.outside / "other") as other:
        replica.add(other, "keyless")
        other.scan()
    (replica.keys / "keyless.pub").rename(replica.keys / "absent.pub")
    for name in ("wrong-key", "bad-key"):
        shutil.copytree(replica.folder / "keyless", replica.folder / name)
    shutil.copy(site.public_key, replica.keys / "wrong-key.pub")
    (replica.keys / "bad-key.pub").write_text("no key")
    hostile = f"{HOSTILE}\x1b[2J\udcff"
    (replica.folder / hostile).mkdir()
    (replica.folder / "link").symlink_to(replica.folder / "web1")

    rows = replica.fleet()
    assert [host for host, row in rows.items() if row["verified"]] == ["web1"] and len(rows) == 7
    assert rows["absent"]["state"] == "missing" and rows["keyless"]["state"] == "stopped"
    assert "no key keyless.pub" in problems(rows["keyless"])
    assert "a key that was not given" in problems(rows["wrong-key"])
    assert "not an Ed25519 public key" in problems(rows["bad-key"])
    text = replica.run("fleet", replica.url, "--keys", replica.keys, "--html", "page.html", code=1).stdout
    assert "\x1b" not in text and text.endswith("0 of 7 hosts are alive and verified.\n")
    page = Page((site.home / "page.html").read_text())
    assert "FAIL" in page["verdict"] and HOSTILE in page["hosts"] and "no key keyless.pub" in page.html
    assert not {"script", "img"} & {tag for tag, _ in page.tags}


def test_a_copy_answers_every_query_as_the_host_does(site, replica):
    site.write("odd\udcff\n.sh").rename(site.root / "a.sh")
    site.scan()
    site.write("odd\udcff\n.sh")
    (site.root / "a.sh").rename(site.root / "b.txt")
    site.scan()
    said = replica.run("fetch", replica.url, "--host", "web1", "--output", copy := site.home / "c").stdout
    assert "Not replicated: reflections" in said
    for name in ("escalations.log", *(path.name for path in site.logs.glob("audit-*"))):
        assert (copy / name).read_bytes() == (site.logs / name).read_bytes()
    for words in (["log"], ["history", site.root / "b.txt"], ["manifest"], ["findings"]):
        assert as_json(*words, "--logs", copy) == as_json(*words, "--logs", site.logs) != []
    finding = as_json("findings", "--logs", copy)[0]["id"]
    assert invoke("show-finding", finding, "--logs", copy).exit_code == 0
    assert invoke("report", "--logs", copy, "--output", site.outside / "page.html").exit_code == 0
    assert "not replicated" in " ".join(replica.verify_copy(copy)["unproven"])
    replica.verify_copy(copy, "--replica", replica.url)
    assert invoke("export", "--logs", copy, "--output", site.outside / "export").exit_code == 0
    replica.verify_copy(site.outside / "export")

    with (copy / "escalations.log").open("a") as log:
        log.write("made up\n")
    replica.verify_copy(copy, code=1)
    # In the daemon's own folder, the description of a copy excuses nothing.
    shutil.copy(copy / "replica.json", site.logs)
    shutil.rmtree(site.logs / "reflections")
    assert len(as_json("verify", code=1)[0]["failures"]) > 1


def test_bad_requests_write_nothing(site, replica):
    site.scan()
    for host, output, error in (
        ("../web1", "out", UsageError),
        ("web1", site.logs, UsageError),
        ("web1", replica.folder / "out", UsageError),
        ("web1", site.logs / "out", UsageError),
        ("web1", site.root / "out", UsageError),
        ("web2", "out", CannotWork),
    ):
        with pytest.raises(error):
            invoke("fetch", replica.url, "--host", host, "--output", output)
    assert not any((site.home / "out").iterdir())
    for option, folder in (("--html", site.logs), ("--cache", site.root)):
        with pytest.raises(UsageError, match=f"{option} .* is inside"):
            replica.fleet(option, folder / "out")
    with pytest.raises(CannotWork, match="no objects of the host web2"):
        replica.verify_host("--host", "web2")
    with pytest.raises(CannotWork, match="No such file"):
        invoke("fleet", f"{replica.url}/nowhere", "--keys", replica.keys)


def _make_huge(path):
    replace_file(path, b"")
    os.truncate(path, MAX_OBJECT_BYTES * 1000)


def _edit(path):
    part = unpack(path.read_bytes())
    replace_file(path, pack(part._replace(data=part.data.replace(b'"seq":', b'"seq": ', 1))))


def _replace_with(make):
    return lambda path: (path.unlink(), make(path))


DAY = "provenance-2999-01-01.ndjson"
BAD_OBJECTS = {
    "is missing": os.unlink,
    "no gzip file": lambda path: replace_file(path, gzip.compress(b"junk")),
    "which is no ledger file": lambda path: replace_file(path, pack(Part("../../../escaped", b"x"))),
    "cut short": lambda path: replace_file(path, path.read_bytes()[:-9]),
    "unpacks to more than": lambda path: replace_file(path, pack(Part(DAY, bytes(MAX_PART_BYTES + 1)))),
    "the limit is": _make_huge,
    "after one of": lambda path: replace_file(path, pack(Part("base-2999-01-01.json", b"{}"))),
    "expected a ledger record": lambda path: replace_file(
        path, pack(unpack(path.read_bytes())._replace(data=b"junk\n"))
    ),
    "the hash of the line before": _edit,
    "is not a regular file": _replace_with(os.mkfifo),
    "not a regular file": _replace_with(lambda path: path.symlink_to("/dev/zero")),
}


def test_a_bad_object_is_a_located_failure_with_a_cache_or_without(site, replica):
    site.scan()
    site.scan()
    path = replica.objects()[1]
    key, intact = str(path.relative_to(replica.folder)), path.read_bytes()
    for says, spoil in BAD_OBJECTS.items():
        assert replica.cached_row()["verified"], says
        spoil(path)
        for row in (replica.row(), replica.cached_row(), replica.cached_row()):
            assert not row["verified"] and any(key in it and says in it for it in row["problems"]), row
        replica.verify_copy(replica.fetch(code=1), code=1)
        replica.verify_host(code=1)
        replace_file(path, intact)
    assert not list(site.home.parent.glob("escaped")) + list(site.home.rglob("escaped"))

    replica.cached_row()
    (stray := replica.folder / "web1/0000 junk\udcff").touch()
    assert "web1/0000 junk" in problems(replica.cached_row())
    stray.unlink()
    assert replica.cached_row()["verified"]


def test_a_cut_tail_in_a_folder_shows_only_to_the_cache_which_keeps_showing_it(site, replica):
    site.scan()
    before = replica.objects()
    site.scan()
    seen = replica.cached_row()["last_seal"]["commit"]
    for path in replica.objects()[len(before) :]:
        path.unlink()
    assert replica.row()["verified"]
    key = (replica.keys / "web1.pub").rename(site.outside / "away.pub")
    replica.cached_row()
    Key(replica.keys / "web1.pub")
    assert "a key that was not given" in problems(replica.cached_row())
    key.rename(replica.keys / "web1.pub")
    for _ in range(2):
        row = replica.cached_row()
        assert not row["verified"] and row["problems"][0].startswith(f"Commit {seen} of")
    for file in (site.home / "cache").glob("*/web1.json"):
        file.write_bytes(file.read_bytes()[:-20])
    assert replica.cached_row()["verified"]


def test_a_warm_cache_reads_only_what_is_new_and_gets_round_to_all_that_is_old(site, replica, monkeypatch):
    read, get = [], FolderStore.get
    monkeypatch.setattr(
        FolderStore, "get", lambda self, key, *rest: read.append(key) or get(self, key, *rest)
    )
    monkeypatch.setattr(fleet, "RECHECKED_PER_RUN", 2)
    for name in ("a.sh", "b.sh", "c.txt"):
        site.write(name)
        site.scan()
        row = replica.cached_row()
    assert [replica.folder / key for key in read] == replica.objects()
    fresh = replica.row()
    for each in (row, fresh):
        del each["listed"], each["last_seal"]["age_seconds"]
    assert row == fresh and row["open_findings"] == 1

    _edit(replica.objects()[-2])
    assert not all(replica.cached_row()["verified"] for _ in replica.objects())


def test_a_host_that_cannot_be_read_keeps_no_other_from_being_listed_again(site, replica, monkeypatch):
    site.scan()
    site.scan()
    shutil.copytree(replica.folder / "web1", replica.folder / "db1")
    shutil.copy(site.public_key, replica.keys / "db1.pub")
    monkeypatch.setattr(fleet, "RECHECKED_PER_RUN", len(replica.objects()))
    assert replica.cached_row()["verified"]
    objects = FolderStore.objects

    def refuse_db1(self, prefix, first=""):
        if prefix.startswith("db1/"):
            raise StoreError("refused")
        return objects(self, prefix, first)

    monkeypatch.setattr(FolderStore, "objects", refuse_db1)
    for _ in range(3):
        replica.cached_row()
    _edit(replica.objects()[0])
    assert not all(replica.cached_row()["verified"] for _ in range(3))


def test_only_so_much_of_an_object_is_checked_once_it_is_known_to_be_junk(site, replica, monkeypatch):
    monkeypatch.setattr(chain, "MAX_FAILURES_PER_PART", 10)
    site.scan()
    path = replica.objects()[0]
    part = unpack(path.read_bytes())
    junk = b"".join(b'%d,"verb":"SEAL",\n' % number for number in range(500))
    replace_file(path, pack(part._replace(data=junk + part.data)))
    row = replica.row()
    assert not row["verified"] and path.name in row["problems"][0]
    assert int(re.search(r"at least (\d+) more", problems(row))[1]) < 10
    assert row["last_seal"]["ts"] == site.ledger()[-1]["ts"]


def test_signed_nonsense_and_a_made_up_base_file_end_in_no_traceback(site, replica):
    sample, chance = PROJECT / "tests/fixtures/format-1/logs", random.Random(1)
    key = Key(replica.keys / "web1.pub")

    def spoil(value, share):
        """Replace some of the values below this one with values of another type."""
        for name in (
            value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
        ):
            if chance.random() < share and name != "prev":
                value[name] = chance.choice([None, -1, "", "\x1b", [], [[]], {}, {"a": 1}, 1e308])
            else:
                spoil(value[name], share)

    for _ in range(12):
        shutil.rmtree(replica.folder, ignore_errors=True)
        logs = shutil.copytree(sample, site.outside / "logs", dirs_exist_ok=True)
        rechain(logs, lambda record: "signature" in record or spoil(record, 0.02), key)
        (base,) = logs.glob("provenance/base-*")
        head, state, rest = base.read_bytes().split(b"\n", 2)
        spoil(state := json.loads(b"{%b}" % state.rstrip(b",")), 0.005)
        base.write_bytes(b"\n".join([head, json.dumps(state, separators=(",", ":")).encode()[1:-1], rest]))
        for number, file in enumerate([base, *sorted(logs.glob("provenance/*.ndjson"))], 1):
            FolderStore(str(replica.folder)).put_new(
                object_key("web1", 1, number), pack(Part(file.name, file.read_bytes()))
            )
        assert not replica.cached_row()["verified"] and not replica.cached_row()["verified"]
        replica.fetch(code=1)
        assert replica_anchors(FolderStore(str(replica.folder)), replica.url, "web1", []).anchors
