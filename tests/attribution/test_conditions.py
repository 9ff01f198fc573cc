"""Actors in rules, in `explain`, and in what the commands and the sinks give out."""

import csv
import json

import pytest

from tests.support.auditd import ALICE, BOB, DPKG
from tests.support.rules import command, errors, objects, rule

CHANGES = ["created", "modified", "moved", "deleted"]


def test_a_package_manager_is_excused_and_nobody_beside_it(site, auditd):
    site.configure(rules=[rule(events=CHANGES, except_programs=["/usr/bin/dpkg"])])
    paths = [site.write(f"{name}.txt") for name in ("clean", "joined", "nameless")]
    daemon = site.start()
    for path, other in zip(
        paths, [DPKG._replace(exe="/usr/bin/dpkg (deleted)"), BOB, BOB._replace(exe="")], strict=True
    ):
        new, backup = (path.with_name(f"{path.name}.dpkg-{it}") for it in ("new", "tmp"))
        auditd.write(DPKG, new, "new\n", "w")
        auditd.write(other, new)
        auditd.chmod(DPKG, new, 0o640)
        auditd.link(DPKG, path, backup)
        auditd.rename(DPKG, new, path)
        auditd.remove(DPKG, backup)
    auditd.write(BOB._replace(exe="/tmp/dpkg"), site.root / "planted.dpkg-tmp")
    site.write("unknown.txt")
    daemon.settle()
    assert sorted(errors(site)) == [
        "created planted.dpkg-tmp mine",
        "created unknown.txt mine",
        "modified joined.txt mine",
        "modified nameless.txt mine",
    ]
    assert site.events(event="deleted", path=site.root / "clean.txt.dpkg-tmp")
    reasons = {it["path"].rpartition("/")[2]: it["reason"] for it in site.events(severity="Error")}
    assert "bob with /usr/bin/bash is not excused" in reasons["joined.txt"]
    assert reasons["planted.dpkg-tmp"] == "file created by bob with /tmp/dpkg"
    assert "perhaps others" in reasons["nameless.txt"] and "not known who" in reasons["unknown.txt"]


def test_a_slow_save_of_a_new_file_is_not_excused_by_whoever_ends_it(site, auditd):
    site.configure(rules=[rule(events=["created"], paths=["*.conf"], except_programs=["/usr/bin/dpkg"])])
    daemon = site.start()
    for name, who in (("a", DPKG), ("b", BOB)):
        auditd.write(who, site.root / f"{name}.new")
    daemon.settle()
    for name in "ab":
        auditd.rename(DPKG, site.root / f"{name}.new", site.root / f"{name}.conf")
    daemon.settle()
    assert errors(site) == ["moved b.conf mine"]


@pytest.mark.parametrize(
    ("condition", "options", "holds"),
    [
        ({"programs": ["/usr/*/sed"]}, "--program /usr/bin/sed --program /usr/bin/mv", True),
        ({"programs": ["sed"]}, "--program /usr/bin/mv", False),
        ({"programs": ["*"]}, "--user root", False),
        ({"users": [0]}, "--user root", True),
        ({"users": ["root"]}, "--user 0", True),
        ({"users": ["alice", "7"]}, "--user 7", True),
        ({"users": ["root"]}, "", False),
        ({"except_users": ["alice"]}, "--user alice", False),
        ({"except_users": ["alice"]}, "--user alice --user bob", True),
        ({"except_users": ["alice"]}, "--user alice --event baseline", True),
        ({"except_users": ["root"]}, "--program /usr/bin/sed", True),
        ({"except_programs": ["/usr/bin/dpkg"]}, "", True),
    ],
)
def test_explain_supposes_actors(site, condition, options, holds):
    site.configure(rules=[rule(**condition)])
    (answer,) = objects("explain", site.root / "a.txt", *options.split())
    assert answer["rule"] == ("mine" if holds else "default")


def test_mistakes_are_named(site):
    (site.outside / "bin").symlink_to("/usr/bin")
    programs = ["dpkg", f"{site.outside}/bin/sed"]
    site.configure(rules=[rule(except_programs=programs, users=["no-such-user"])])
    warnings = site.cli("config").stderr
    for words in ("attribution is off", "in any folder", "give /usr/bin/sed", "no user no-such-user"):
        assert words in warnings
    assert "absolute path" in site.cli("explain", site.root / "a", "--program", "sed", code=2).stderr
    site.configure(rules=[rule(users=["a*"])])
    assert "one user's name or uid" in site.cli("config", code=2).stderr


def test_the_audit_rules_name_each_root_by_its_real_path(site):
    (real := site.outside / "a b").mkdir()
    (site.home / "link").symlink_to(real)
    site.configure(watch={"roots": [str(site.home / "link"), str(site.home / "later")]})
    done = site.cli("service", "audit-rules")
    assert f"-a always,exit -F dir={site.outside}/a\\ b -F perm=wa -k compsuite" in done.stdout.split("\n")
    assert "attribution is off" in done.stderr and "later does not exist" in done.stderr
    site.configure(watch={"roots": [str(site.home / "a\n-D")]})
    assert site.cli("service", "audit-rules", code=2).stdout == ""


def test_actors_reach_every_form_of_an_event(site, auditd):
    sent = site.outside / "sent"
    site.configure(sinks=[{"name": "pager", "type": "command", "argv": ["tee", str(sent)]}])
    site.scan()
    auditd.write(ALICE, path := site.root / "run.sh")
    site.scan()
    (event,) = site.events(path=path)
    (actor,) = event["actors"]
    assert f"audit({actor['audit_id']})" in auditd.path.read_text()
    assert actor | {"audit_id": ""} == {
        "uid": 0,
        "user": "root",
        "login_uid": 61000,
        "login": "alice",
        "pid": 100,
        "ppid": 1,
        "exe": "/usr/bin/sed",
        "audit_id": "",
    }
    words = "alice (as root) with /usr/bin/sed"
    assert words in site.escalations()[0]
    assert json.loads(sent.read_text())["data"]["events"][0]["actors"] == [actor]
    assert f'actors="{words}"' in command("history", path).stdout

    def log(form):
        return command("log", "--severity", "Error", "--format", form).stdout

    assert f'actors="{words}"' in log("text")
    assert [row["actors"] for row in csv.DictReader(log("csv").splitlines())] == [words]
    ecs, ocsf = json.loads(log("ecs")), json.loads(log("ocsf"))
    assert ecs["user"] == {"id": "61000", "name": "alice", "effective": {"id": "0", "name": "root"}}
    assert ecs["process"] == {"pid": 100, "executable": "/usr/bin/sed", "name": "sed", "parent": {"pid": 1}}
    assert ecs["related"]["user"] == ["alice", "root"]
    user, process = ocsf["actor"]["user"], ocsf["actor"]["process"]
    assert (user, process["user"]) == ({"uid": "61000", "name": "alice"}, {"uid": "0", "name": "root"})
    assert (process["pid"], process["file"]["path"]) == (100, "/usr/bin/sed")
    assert ecs["compsuite"]["actors"] == ocsf["unmapped"]["actors"] == [actor]
