"""A query locates damage, prints what it can, and exits 3."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

from compsuite.provenance.folder import LogFolder
from compsuite.query.events import read_events
from compsuite.query.lines import Notices
from compsuite.query.manifest import recorded_files
from tests.query.builder import ROOT, at, change, move

COMMANDS = [("log",), ("history", f"{ROOT}/a"), ("manifest",)]


@pytest.fixture(autouse=True)
def two_days(builder):
    builder.commit(at(1), change("created", "a"))
    builder.commit(at(2), change("modified", "a"))


@pytest.mark.parametrize(
    "junk",
    [b"", b"\x00\xff\x1b[2J", b"[]", b"{}", b"[" * 5000, b"x" * (3 << 20)],
    ids=["empty", "binary", "list", "object", "deep", "long"],
)
def test_without_its_ledger_a_bad_line_is_located_and_the_rest_is_printed(builder, ask, junk):
    log = builder.audit(1)
    builder.ledger(1).unlink()
    log.write_bytes(log.read_bytes() + junk + b"\n" + log.read_bytes().replace(b'/a"', b'/b"') + b"junk\n")
    answer = ask("log")
    assert (answer.code, len(answer.lines)) == (3, 3)
    places = [
        line.split(": ")[1] for line in answer.err.splitlines() if line.split(": ")[1].startswith(str(log))
    ]
    assert places == [f"{log}:1", f"{log}:2", f"{log}:4"]
    assert "compsuite verify" in answer.err


def test_no_value_in_any_field_gives_a_traceback(builder, ask):
    builder.commit(at(3), move("a", "b\\", via="v", changed=["mode"], previous_sha256="0", path_b64="L2I="))
    good, deep = json.loads(builder.audit(3).read_bytes()), json.loads("[" * 254 + "]" * 254)
    values = [None, True, -1, 1.5, 10**30, "", "\0\\", "0000-13-40T00:00:00.000000Z", [1], {"a": 1}, deep]
    lines = [good | {key: value} for key in [*good, "window", "gap_start", "new"] for value in values]
    lines += [{key: value for key, value in good.items() if key != gone} for gone in good]
    builder.audit(3).write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))
    builder.ledger(3).unlink()
    for format in ("text", "json", "csv", "ecs", "ocsf"):
        assert ask("log", "--format", format).code == 3
    assert ask("log", "--path", "*.wav", "--id", "0").code == 3
    answer = ask("history", f"{ROOT}/a")
    assert answer.code == 3
    assert "further damage is not listed" in answer.err
    assert len(answer.err.splitlines()) < 15


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("harm", ["cut", "flipped", "not gzip"])
def test_a_broken_gzip_is_located(builder, ask, command, harm):
    builder.compress(1)
    packed = Path(f"{builder.ledger(1) if command[0] == 'manifest' else builder.audit(1)}.gz")
    data = packed.read_bytes()
    harmed = {
        "cut": data[:-20],
        "flipped": data[:10] + b"\xff" + data[11:],
        "not gzip": gzip.decompress(data),
    }
    packed.write_bytes(harmed[harm])
    answer = ask(*command)
    assert answer.code == 3
    assert f"{packed}:" in answer.err
    assert len(answer.lines) >= 1


def test_a_flipped_ledger_byte_is_noticed_by_a_manifest(builder):
    builder.commit(at(3), change("created", "b"))
    folder, data = LogFolder(str(builder.path)), builder.ledger(2).read_bytes()
    for place in range(0, len(data), 3):
        builder.ledger(2).write_bytes(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])
        reported = []
        list(recorded_files(folder, None, at(2), Notices(reported.append)))
        assert any("ndjson:" in message for message in reported), place


@pytest.mark.parametrize("written", [None, 0, 50, -1])
def test_lines_that_are_not_written_yet_are_damage_only_once_a_commit_follows(builder, ask, written):
    builder.commit(at(3), change("deleted", "a"))
    log, whole = builder.audit(3), ask("log")
    log.unlink() if written is None else log.write_bytes(log.read_bytes()[:written])
    assert ask("log") == whole == (0, whole.raw, "")
    builder.checkpoint(at(3))
    assert ask("log")[:2] == (3, whole.raw)


def test_other_bytes_in_place_of_the_newest_lines_are_damage(builder, ask):
    builder.audit(2).write_bytes(b"junk")
    assert ask("log").code == 3


def test_no_flipped_byte_of_a_log_or_a_ledger_loses_an_event(builder):
    builder.commit(at(2), change("created", "b"))
    builder.commit(at(3), change("created", "c"))
    folder = LogFolder(str(builder.path))
    events = list(read_events(folder, None, None, Notices.silent()))
    for file in (builder.audit(2), builder.ledger(2)):
        data = file.read_bytes()
        for place in range(0, len(data), 7):
            file.write_bytes(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])
            found = list(read_events(folder, None, None, notices := Notices.silent()))
            assert found == events, (file, place)
            assert notices.has_damage or file == builder.ledger(2), place
        file.write_bytes(data)


def test_an_interrupted_prune_is_no_damage(builder, ask):
    whole = ask("log")
    builder.prune(1, at(3), finish=False)
    builder.audit(1).unlink()
    assert ask("log") == whole
    builder.ledger(1).unlink()
    assert (ask("log").code, ask("log").lines) == (0, whole.lines[1:])


def test_an_audit_log_that_is_gone_or_a_link_is_reported(builder, ask, tmp_path):
    elsewhere = builder.audit(1).rename(tmp_path / "elsewhere")
    gone = ask("log")
    builder.audit(1).symlink_to(elsewhere)
    for answer in (gone, ask("log")):
        assert (answer.code, len(answer.lines)) == (3, 2)
        assert f"{builder.audit(1)}:1: cannot be read" in answer.err


@pytest.mark.parametrize("command", COMMANDS)
def test_a_missing_or_empty_folder_exits_3(builder, ask, command):
    shutil.rmtree(builder.path)
    missing = ask(*command)
    assert not builder.path.exists()
    builder.path.mkdir()
    for answer in (missing, ask(*command)):
        assert (answer.code, answer.raw) == (3, b"")
        assert str(builder.path) in answer.err
