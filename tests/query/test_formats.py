"""The text, JSON and CSV forms of an event."""

import base64
import csv
import os
import re

import pytest

from tests.query.builder import ROOT, at, change, digest, move

NASTY = "a\x1b]0;title\x07\x9b2J\u202e\n\r\u2028.txt"
ACTIVE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u202e]")


def test_json_is_the_audit_line(builder, ask):
    builder.commit(at(1), change("created", NASTY), change("created", os.fsdecode(b"\xff")))
    assert ask("log", "--json").raw == ask("log", "--format", "json").raw == builder.audit(1).read_bytes()


def test_text_is_the_escalation_line_and_then_details(builder, ask):
    builder.commit(at(1), move("a.txt", "b.sh", severity="Error"), change("modified", "c", changed=["mode"]))
    first, second = ask("log").lines
    escalation, short = (builder.path / "escalations.log").read_text().strip(), digest(b"x")[:12]
    assert first == f'{escalation} previous_path="{ROOT}/a.txt" sha256={short}'
    assert second.endswith(f" changed=mode sha256={short}")


@pytest.mark.parametrize("format", ["text", "json", "csv", "ecs", "ocsf"])
def test_no_format_lets_a_name_drive_a_terminal_or_forge_a_line(builder, ask, format):
    builder.commit(at(1), move(NASTY, f"b{NASTY}", link_target=NASTY, reason=NASTY, rule=NASTY))
    answer = ask("log", "--format", format)
    assert len(answer.lines) == 1 + (format == "csv")
    assert not ACTIVE.search(answer.raw.decode())


@pytest.mark.parametrize("formula", ["=cmd()", "+1+1", "-2+3", "@SUM(A1)", "  =1", "\uff1d1"])
def test_csv_keeps_a_formula_as_text(builder, ask, formula):
    builder.commit(at(1), change("created", formula, link_target=formula, reason=formula))
    [row] = csv.DictReader(ask("log", "--format", "csv").lines)
    assert (row["path"], row["link_target"], row["reason"]) == (f"{ROOT}/{formula}", *[f"'{formula}"] * 2)
    assert base64.b64decode(row["link_target_b64"]).decode() == formula


@pytest.mark.parametrize("name", ['a,"b";=c d', "é\\n", NASTY, os.fsdecode(b"\xff\n")])
def test_csv_gives_every_name_exactly(builder, ask, name):
    builder.commit(at(1), change("modified", name, None, changed=["mode", "owner"], unhashed=True))
    [row] = csv.DictReader(ask("log", "--format", "csv").lines, strict=True)
    assert (os.fsdecode(base64.b64decode(row["path_b64"])) or row["path"]) == f"{ROOT}/{name}"
    assert [row[key] for key in ("changed", "sha256", "unhashed", "uid")] == [
        "mode owner",
        "",
        "true",
        "1000",
    ]
