import json
import os
import stat
from dataclasses import replace as changed

import pytest

from compsuite.errors import CannotWork, UsageError
from compsuite.query.export import export
from compsuite.verify import ExportDescription, verify
from tests.query.asking import ask_inside
from tests.verify.checks import append, command, contents, failed, files, replace, whole_days
from tests.verify.forger import DAYS, Forger, Key, classify, error, ledger_of, record


@pytest.fixture
def source(tmp_path) -> Forger:
    source = Forger(tmp_path)
    source.live_through(DAYS)
    return source


@pytest.fixture
def output(tmp_path):
    return tmp_path / "output"


def exported(source, output, first=DAYS[1], last=DAYS[2]) -> ExportDescription:
    return export(str(source.logs), str(output), roots=[], **whole_days(first, last))


def check(source, output, **options):
    return verify(output, keys=[source.key.public_file], **options)


@pytest.mark.parametrize("retention", [False, True])
def test_each_period_verifies_as_itself(source, tmp_path, retention):
    if retention:
        source.compress(DAYS[1])
        source.prune(DAYS[0])
    source.stop()
    before, days = contents(source.logs), DAYS[retention:]
    (tmp_path / "anchors").write_bytes(b"".join(source.seals))
    for first, last in [(first, last) for first in days for last in days if first <= last]:
        output = tmp_path / f"{first}-{last}"
        count = len(exported(source, output, first, last).days)
        report = check(source, output, anchors=[tmp_path / "anchors"])
        assert report.failures == []
        assert (report.export, report.since[:10], report.until[:10]) == (True, first, last)
        assert report.events == 3 * count
        assert (output / "escalations.log").read_bytes().count(b"\n") == count
        assert check(source, output, **whole_days(first, last)).failures == []
    assert contents(source.logs) == before


def test_it_holds_nothing_of_other_days_and_is_private(source, output):
    source.stop()
    exported(source, output)
    copied = b"".join(contents(output).values())
    assert [day for day in DAYS if f"{day}.sh".encode() in copied] == DAYS[1:3]
    assert not (output / ".state.json").exists()
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o027 for path in [output, *output.rglob("*")])


def test_a_live_folder_is_copied_up_to_its_last_complete_commit(source, tmp_path):
    source.commit(*error(), files={"findings/F-1.md": ("finding", b"text")}, finish=False)
    for step in range(len(source.steps) + 1):
        exported(source, tmp_path / str(step), DAYS[3], DAYS[3])
        report = check(source, tmp_path / str(step))
        assert (report.failures, report.last_commit) == ([], len(source.seals) - bool(source.steps))
        if source.steps:
            source.steps.pop(0)()


@pytest.mark.parametrize("day", [DAYS[3], "2026-03-05"])
def test_an_unfinished_commit_is_left_out(source, output, day):
    append(source.logs / ledger_of(day), b'{"prev":"')
    assert exported(source, output, DAYS[3], day).days == [DAYS[3]]
    assert check(source, output).failures == []


def test_a_prune_that_is_under_way_is_taken_as_done(source, tmp_path):
    source.prune(DAYS[1], finish=False)
    while source.steps:
        output = tmp_path / str(len(source.steps))
        exported(source, output, DAYS[0], DAYS[3])
        assert check(source, output).failures == []
        source.steps.pop(0)()


def test_a_file_rewritten_after_the_period_is_left_out(source, output):
    source.whole("findings/kept.md", "finding", b"draft")
    source.whole("findings/later.md", "finding", b"draft")
    source.live_through(["2026-03-05"])
    source.whole("findings/later.md", "finding", b"done")
    assert exported(source, output, DAYS[3], DAYS[3]).omitted == ["findings/later.md"]
    assert os.listdir(output / "findings") == ["kept.md"]
    report = check(source, output)
    assert (report.failures, sum("findings/later.md" in text for text in report.unproven)) == ([], 1)
    source.logs, again = output, output.with_name("again")
    exported(source, again, DAYS[3], DAYS[3])
    assert check(source, again).failures == []


@pytest.mark.parametrize("damage", [lambda file: append(file, b"edit"), os.unlink], ids=["edited", "removed"])
def test_a_damaged_file_is_not_left_out_as_rewritten(source, output, damage):
    source.whole("findings/F-1.md", "finding", b"draft")
    source.whole("findings/F-1.md", "finding", b"done")
    source.live_through(["2026-03-05"])
    damage(source.logs / "findings/F-1.md")
    exported(source, output, DAYS[3], DAYS[3])
    assert files(check(source, output)) == {"findings/F-1.md"}


def test_a_period_that_the_export_does_not_fill_is_pointed_out(source, output, capsysbinary):
    exported(source, output)
    for first, last, is_wider in [(*DAYS[1:3], False), (*DAYS[0:3:2], True), (*DAYS[1::2], True)]:
        report = check(source, output, **whole_days(first, last))
        assert any("only a part" in text for text in report.unproven) is is_wider
        answer = ask_inside(capsysbinary, "log", "--logs", output, "--since", first, "--until", last)
        assert (answer.code, "this is an export" in answer.err) == (0, is_wider)
    for query in (["history", f"/srv/outputs/{DAYS[0]}.txt"], ["manifest"]):
        assert f"an export of {DAYS[1]}" in ask_inside(capsysbinary, *query, "--logs", output).err


def test_the_keys_that_signed_come_along_oldest_first(source, output, tmp_path):
    old, source.key = source.key, Key(tmp_path / "new.pub")
    source.commit(classify())
    exported(source, output, DAYS[3], DAYS[3])
    copies = sorted(output.glob("keys/*"))
    assert [copy.read_bytes() for copy in copies] == [
        key.public_file.read_bytes() for key in (old, source.key)
    ]
    assert verify(output, keys=copies).failures == []


@pytest.mark.parametrize("name", [ledger_of(DAYS[3]), f"audit-{DAYS[3]}.log", "escalations.log"])
def test_damage_is_copied_as_it_is(source, output, name):
    replace(source.logs / name, f"{DAYS[3]}.sh".encode(), f"{DAYS[3]}.SH".encode())
    exported(source, output, DAYS[3], DAYS[3])
    assert name in files(check(source, output))


def test_each_file_of_an_export_is_guarded(source, output):
    exported(source, output)
    for name, data in contents(output).items():
        for damaged in (data[:-2], data + b"\n", data[:9] + b"#" + data[10:], None):
            (output / name).unlink() if damaged is None else (output / name).write_bytes(damaged)
            assert not check(source, output).ok, (name, damaged)
        (output / name).write_bytes(data)
    (output / "keys/extra.pub").touch()
    assert files(check(source, output)) == {"keys/extra.pub"}


def test_anchors_show_a_day_left_off_the_period_asked_for(source, output, tmp_path):
    description = exported(source, output, DAYS[1], DAYS[1])
    (tmp_path / "anchors").write_bytes(b"".join(source.seals))
    asked = whole_days(DAYS[1], DAYS[2])
    assert failed(check(source, output, anchors=[tmp_path / "anchors"], **asked)) == {"anchors"}
    (output / "export.json").write_bytes(changed(description, until=asked["until"]).encode())
    assert failed(check(source, output, anchors=[tmp_path / "anchors"])) == {"anchors"}


def test_a_description_excuses_nothing_in_the_daemons_own_folder(source, output):
    exported(source, output)
    assert {"export.json", ledger_of(DAYS[1])} <= files(check(source, output, accept_export=False))


def test_an_export_can_be_exported_again(source, output, tmp_path):
    exported(source, output)
    source.logs = output
    exported(source, tmp_path / "part", DAYS[2], DAYS[2])
    report = check(source, tmp_path / "part")
    assert (report.failures, report.events) == ([], 3)


def test_an_output_that_is_in_use_or_misplaced_is_refused(source, tmp_path):
    source.config["watch"]["roots"] = [str(tmp_path / "root")]
    source.commit(record("RUN", None, "reload", config=source.config))
    (tmp_path / "door").symlink_to(source.logs)
    before = contents(tmp_path)
    for output, words in [
        (tmp_path, "not an empty folder"),
        (source.key.public_file, "not an empty folder"),
        (source.logs / "new", "inside the log folder"),
        (tmp_path / "door/new", "inside the log folder"),
        (tmp_path / "root/new", "inside the root"),
    ]:
        with pytest.raises(UsageError, match=words):
            exported(source, output)
    assert contents(tmp_path) == before


def test_a_failed_export_leaves_nothing_to_hand_over(source, output):
    with pytest.raises(CannotWork, match="no ledger for that period"):
        exported(source, output, "2027-01-01", "2027-03-31")
    assert not output.exists()
    source.compress(DAYS[2])
    os.truncate(source.logs / f"{ledger_of(DAYS[2])}.gz", 50)
    with pytest.raises(CannotWork, match="broken gzip"):
        exported(source, output)
    assert os.listdir(output) == []


def test_the_command(source, output):
    arguments = ["--logs", source.logs, "--since", DAYS[1], "--until", DAYS[2], "--output", output]
    assert json.loads(command("export", *arguments, "--json").stdout)["days"] == DAYS[1:3]
    done = command("verify", "--logs", output, "--key", source.key.public_file)
    assert done.returncode == 0
    assert f"PERIOD ONLY: an export of {DAYS[1]}T00:00:00.000000Z to {DAYS[2]}T23:59:59" in done.stdout
