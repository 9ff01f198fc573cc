"""The ECS and OCSF forms of an event."""

import os
import stat

import pytest

from compsuite import __version__
from tests.query.builder import ROOT, at, change, digest, folder_change, move, start, system, transient


@pytest.mark.parametrize(
    ("record", "actions", "kind", "activity"),
    [
        (change("baseline", "a"), ["initial_scan"], "info", (99, "baseline")),
        (change("created", "a"), ["created"], "creation", (1, "Create")),
        (change("modified", "a", changed=["content"]), ["updated"], "change", (3, "Update")),
        (
            change("modified", "a", changed=["content", "mode"]),
            ["updated", "attributes_modified"],
            "change",
            (3, "Update"),
        ),
        (change("modified", "a", changed=["owner"]), ["attributes_modified"], "change", (7, "Set Security")),
        (
            change("modified", "a", changed=["mtime"]),
            ["attributes_modified"],
            "change",
            (6, "Set Attributes"),
        ),
        (move("a", "b"), ["moved"], "change", (5, "Rename")),
        (change("deleted", "a"), ["deleted"], "deletion", (4, "Delete")),
        (system("root-lost"), ["root-lost"], "info", (99, "root-lost")),
    ],
)
def test_each_kind_of_event(builder, ask, record, actions, kind, activity):
    builder.commit(at(1), record)
    [ecs], [ocsf] = ask("log", "--format", "ecs").objects, ask("log", "--format", "ocsf").objects
    assert (ecs["event"]["action"], ecs["event"]["type"]) == (actions, [kind])
    assert (ocsf["activity_id"], ocsf["activity_name"]) == activity
    assert (ocsf["class_uid"], ocsf["type_uid"]) == (1001, 100100 + activity[0])
    assert ecs["event"]["id"] == ocsf["metadata"]["uid"] == record["action_id"]


@pytest.fixture
def renamed(builder):
    record = move("a.txt", "d/run.sh", severity="Error", rule="forbidden-extension", reason="no .sh")
    builder.commit("2025-03-01T12:00:00.123999Z", start(host="Archive-1"), record)
    return record


def test_a_whole_ecs_document(renamed, ask):
    [document] = ask("log", "--format", "ecs").objects
    assert document == {
        "@timestamp": "2025-03-01T12:00:00.123999Z",
        "ecs": {"version": "8.17.0"},
        "message": f'moved "{ROOT}/d/run.sh": no .sh',
        "event": {
            "id": renamed["action_id"],
            "kind": "alert",
            "category": ["file"],
            "type": ["change"],
            "action": ["moved"],
            "severity": 2,
            "reason": "no .sh",
            "module": "compsuite",
            "dataset": "compsuite.audit",
        },
        "log": {"level": "error"},
        "rule": {"name": "forbidden-extension"},
        "file": {
            "path": f"{ROOT}/d/run.sh",
            "directory": f"{ROOT}/d",
            "name": "run.sh",
            "extension": "sh",
            "type": "file",
            "size": 1,
            "mode": "0644",
            "mtime": "2001-09-09T01:46:40.000000Z",
            "hash": {"sha256": digest(b"x")},
            "uid": "1000",
            "gid": "100",
        },
        "related": {"hash": [digest(b"x")]},
        "host": {"name": "archive-1", "hostname": "Archive-1"},
        "agent": {"type": "compsuite", "version": __version__},
        "compsuite": {
            "severity": "Error",
            "event": "moved",
            "source": "event",
            "previous_path": f"{ROOT}/a.txt",
        },
    }


def test_an_ocsf_rename_has_the_old_file_and_the_new(renamed, ask):
    [document] = ask("log", "--format", "ocsf").objects
    assert (document["time"], document["severity_id"], document["category_uid"]) == (1740830400123, 4, 1)
    assert (document["device"]["hostname"], document["actor"]["user"]["type_id"]) == ("Archive-1", 0)
    assert document["file"]["path"] == f"{ROOT}/a.txt"
    assert document["file_result"] == {
        "path": f"{ROOT}/d/run.sh",
        "parent_folder": f"{ROOT}/d",
        "name": "run.sh",
        "ext": "sh",
        "type_id": 1,
        "type": "Regular File",
        "size": 1,
        "modified_time": 10**12,
        "owner": {"uid": "1000"},
        "hashes": [{"algorithm_id": 3, "algorithm": "SHA-256", "value": digest(b"x")}],
    }


@pytest.mark.parametrize(("format", "rest"), [("ecs", "compsuite"), ("ocsf", "unmapped")])
def test_what_is_unknown_is_left_out_and_exact_names_are_kept(builder, ask, format, rest):
    builder.commit(
        at(1),
        transient("created", os.fsdecode(b"\xff")),
        change("modified", "a", None, mode=stat.S_IFBLK, previous_sha256=None),
        folder_change("created", "v1.2"),
        system("root-lost"),
    )
    answer = ask("log", "--format", format)
    assert (len(answer.lines), b"null" in answer.raw) == (4, False)
    assert answer.objects[0][rest].keys() >= {"path_b64", "transient"}
    assert not answer.objects[2]["file"].keys() & {"ext", "extension"}


def test_the_host_is_the_one_given_or_that_of_the_newest_run(builder, ask):
    def host(*flags):
        return ask("log", "--format", "ocsf", "--since", at(3), *flags).objects[0]["device"]["hostname"]

    builder.commit(at(1), start(host="first"))
    builder.commit(at(2), start(host="second"))
    builder.commit(at(3), change("created", "a"))
    assert (host(), host("--host", "given")) == ("second", "given")
    builder.prune(2, at(3))
    assert host() == "unknown"
