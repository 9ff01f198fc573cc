"""An export verifies as just its period, and hides no damage."""

import json
import os
import stat
from dataclasses import replace as changed

import pytest

from compsuite.errors import CannotWork, UsageError
from compsuite.query.export import export
from compsuite.verify import ExportDescription, verify
from tests.query.commands import run_in_process
from tests.verify.checks import append, contents, failed, files, replace, whole_days
from tests.verify.forger import DAYS, Key, classify, error, ledger_of, record


@pytest.fixture
def output(tmp_path):
    return tmp_path / "output"


def exported(running, output, first=DAYS[1], last=DAYS[2]) -> ExportDescription:
    return export(str(running.logs), str(output), roots=[], **whole_days(first, last))


def check(running, output, **options):
    return verify(output, keys=[running.key.public_file], **options)


@pytest.mark.parametrize("retention", [False, True])
def test_each_period_verifies_as_itself(running, tmp_path, retention):
    if retention:
        running.compress(DAYS[1])
        running.prune(DAYS[0])
    running.stop()
    before, days = contents(running.logs), DAYS[retention:]
    (tmp_path / "anchors").write_bytes(b"".join(running.seals))
    for first, last in [(first, last) for first in days for last in days if first <= last]:
        output = tmp_path / f"{first}-{last}"
        count = len(exported(running, output, first, last).days)
        report = check(running, output, anchors=[tmp_path / "anchors"])
        assert report.failures == []
        assert (report.export, report.since[:10], report.until[:10]) == (True, first, last)
        assert report.events == 3 * count
        assert (output / "escalations.log").read_bytes().count(b"\n") == count
        assert check(running, output, **whole_days(first, last)).failures == []
    assert contents(running.logs) == before


def test_it_holds_nothing_of_other_days_and_is_private(running, output):
    running.stop()
    exported(running, output)
    copied = b"".join(contents(output).values())
    assert [day for day in DAYS if f"{day}.sh".encode() in copied] == DAYS[1:3]
    assert not (output / ".state.json").exists()
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o027 for path in [output, *output.rglob("*")])


def test_a_live_folder_is_copied_up_to_its_last_complete_commit(running, tmp_path):
    running.commit(*error(), files={"findings/F-1.md": ("finding", b"text")}, finish=False)
    for step in range(len(running.steps) + 1):
        exported(running, tmp_path / str(step), DAYS[3], DAYS[3])
        report = check(running, tmp_path / str(step))
        assert (report.failures, report.last_commit) == ([], len(running.seals) - bool(running.steps))
        if running.steps:
            running.steps.pop(0)()


@pytest.mark.parametrize("day", [DAYS[3], "2026-03-05"])
def test_an_unfinished_commit_is_left_out(running, output, day):
    append(running.logs / ledger_of(day), b'{"prev":"')
    assert exported(running, output, DAYS[3], day).days == [DAYS[3]]
    assert check(running, output).failures == []


def test_a_prune_that_is_under_way_is_taken_as_done(running, tmp_path):
    running.prune(DAYS[1], finish=False)
    while running.steps:
        output = tmp_path / str(len(running.steps))
        exported(running, output, DAYS[0], DAYS[3])
        assert check(running, output).failures == []
        running.steps.pop(0)()


def test_a_file_rewritten_after_the_period_is_left_out(running, output):
    running.whole("findings/kept.md", "finding", b"draft")
    running.whole("findings/later.md", "finding", b"draft")
    running.live_through(["2026-03-05"])
    running.whole("findings/later.md", "finding", b"done")
    assert exported(running, output, DAYS[3], DAYS[3]).omitted == ["findings/later.md"]
    assert os.listdir(output / "findings") == ["kept.md"]
    report = check(running, output)
    assert (report.failures, sum("findings/later.md" in text for text in report.unproven)) == ([], 1)
    running.logs, again = output, output.with_name("again")
    exported(running, again, DAYS[3], DAYS[3])
    assert check(running, again).failures == []


@pytest.mark.parametrize("damage", [lambda file: append(file, b"edit"), os.unlink], ids=["edited", "removed"])
def test_a_damaged_file_is_not_left_out_as_rewritten(running, output, damage):
    running.whole("findings/F-1.md", "finding", b"draft")
    running.whole("findings/F-1.md", "finding", b"done")
    running.live_through(["2026-03-05"])
    damage(running.logs / "findings/F-1.md")
    exported(running, output, DAYS[3], DAYS[3])
    assert files(check(running, output)) == {"findings/F-1.md"}


def test_a_period_that_the_export_does_not_fill_is_pointed_out(running, output, capsysbinary):
    exported(running, output)
    for first, last, is_wider in [(*DAYS[1:3], False), (*DAYS[0:3:2], True), (*DAYS[1::2], True)]:
        report = check(running, output, **whole_days(first, last))
        assert any("only a part" in text for text in report.unproven) is is_wider
        answer = run_in_process(capsysbinary, "log", "--logs", output, "--since", first, "--until", last)
        assert (answer.code, "this is an export" in answer.err) == (0, is_wider)
    for query in (["history", f"/srv/outputs/{DAYS[0]}.txt"], ["manifest"]):
        assert f"an export of {DAYS[1]}" in run_in_process(capsysbinary, *query, "--logs", output).err


def test_the_keys_that_signed_come_along_oldest_first(running, output, tmp_path):
    old, running.key = running.key, Key(tmp_path / "new.pub")
    running.commit(classify())
    exported(running, output, DAYS[3], DAYS[3])
    copies = sorted(output.glob("keys/*"))
    assert [copy.read_bytes() for copy in copies] == [
        key.public_file.read_bytes() for key in (old, running.key)
    ]
    assert verify(output, keys=copies).failures == []


@pytest.mark.parametrize("name", [ledger_of(DAYS[3]), f"audit-{DAYS[3]}.log", "escalations.log"])
def test_damage_is_copied_as_it_is(running, output, name):
    replace(running.logs / name, f"{DAYS[3]}.sh".encode(), f"{DAYS[3]}.SH".encode())
    exported(running, output, DAYS[3], DAYS[3])
    assert name in files(check(running, output))


def test_each_file_of_an_export_is_guarded(running, output):
    exported(running, output)
    for name, data in contents(output).items():
        for damaged in (data[:-2], data + b"\n", data[:9] + b"#" + data[10:], None):
            (output / name).unlink() if damaged is None else (output / name).write_bytes(damaged)
            assert not check(running, output).ok, (name, damaged)
        (output / name).write_bytes(data)
    (output / "keys/extra.pub").touch()
    assert files(check(running, output)) == {"keys/extra.pub"}


def test_anchors_show_a_day_left_off_the_period_asked_for(running, output, tmp_path):
    description = exported(running, output, DAYS[1], DAYS[1])
    (tmp_path / "anchors").write_bytes(b"".join(running.seals))
    asked = whole_days(DAYS[1], DAYS[2])
    assert failed(check(running, output, anchors=[tmp_path / "anchors"], **asked)) == {"anchors"}
    (output / "export.json").write_bytes(changed(description, until=asked["until"]).encode())
    assert failed(check(running, output, anchors=[tmp_path / "anchors"])) == {"anchors"}


def test_a_description_excuses_nothing_in_the_daemons_own_folder(running, output):
    exported(running, output)
    assert {"export.json", ledger_of(DAYS[1])} <= files(check(running, output, accept_export=False))


def test_an_export_can_be_exported_again(running, output, tmp_path):
    exported(running, output)
    running.logs = output
    exported(running, tmp_path / "part", DAYS[2], DAYS[2])
    report = check(running, tmp_path / "part")
    assert (report.failures, report.events) == ([], 3)


def test_an_output_that_is_in_use_or_misplaced_is_refused(running, tmp_path):
    running.config["watch"]["roots"] = [str(tmp_path / "root")]
    running.commit(record("RUN", None, "reload", config=running.config))
    (tmp_path / "door").symlink_to(running.logs)
    before = contents(tmp_path)
    for output, words in [
        (tmp_path, "not an empty folder"),
        (running.key.public_file, "not an empty folder"),
        (running.logs / "new", "inside the log folder"),
        (tmp_path / "door/new", "inside the log folder"),
        (tmp_path / "root/new", "inside the root"),
    ]:
        with pytest.raises(UsageError, match=words):
            exported(running, output)
    assert contents(tmp_path) == before


def test_a_failed_export_leaves_nothing_to_hand_over(running, output):
    with pytest.raises(CannotWork, match="no ledger for that period"):
        exported(running, output, "2027-01-01", "2027-03-31")
    assert not output.exists()
    running.compress(DAYS[2])
    os.truncate(running.logs / f"{ledger_of(DAYS[2])}.gz", 50)
    with pytest.raises(CannotWork, match="broken gzip"):
        exported(running, output)
    assert os.listdir(output) == []


def test_the_command(running, output, capsysbinary):
    arguments = ["--logs", running.logs, "--since", DAYS[1], "--until", DAYS[2], "--output", output]
    exporting = run_in_process(capsysbinary, "export", *arguments, "--json")
    assert (exporting.code, exporting.err, json.loads(exporting.raw)["days"]) == (0, "", DAYS[1:3])
    verifying = run_in_process(capsysbinary, "verify", "--logs", output, "--key", running.key.public_file)
    assert (verifying.code, verifying.err) == (0, "")
    period = f"{DAYS[1]}T00:00:00.000000Z to {DAYS[2]}T23:59:59"
    assert f"PERIOD ONLY: an export of {period}" in verifying.raw.decode()
