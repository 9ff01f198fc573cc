"""`read_commits`: what each level of checking gives, and where it stops."""

import pytest

from compsuite.provenance import search
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.reader import Check, read_commits
from tests.query.recorder import Recorder, append, at, change, system

EVERY_CHECK = pytest.mark.parametrize("check", Check)


@pytest.fixture
def recorder(tmp_path):
    """Three days of one commit each. The first also starts the run."""
    recorder = Recorder(tmp_path / "logs")
    for day in (1, 2, 3):
        recorder.commit(at(day), change("created", '"verb":"RUN"'), system("root-restored"))
    return recorder


def read(recorder, **options):
    reader = read_commits(LogFolder(str(recorder.path)), **options)
    return list(reader), reader


def numbers(commits):
    return [commit.end.commit for commit in commits]


@EVERY_CHECK
def test_start_until_and_verbs_select_the_same_at_every_level(recorder, monkeypatch, check):
    monkeypatch.setattr(search, "BLOCK_BYTES", 100)
    recorder.compress(2)
    commits, _ = read(recorder)
    assert [it.records for it in read(recorder, check=check)[0]] == [it.records for it in commits]
    assert numbers(read(recorder, check=check, start=commits[0].end)[0]) == [2, 3]
    assert numbers(read(recorder, check=check, until=1)[0]) == [1]
    assert numbers(read(recorder, check=check, until=at(2)[:10])[0]) == [1, 2]
    runs, _ = read(recorder, check=check, verbs=["RUN"])
    assert [[record["verb"] for record in commit.records] for commit in runs] == [["RUN"], [], []]


@pytest.mark.parametrize(
    ("check", "kept"), [(Check.SIGNATURES, [1]), (Check.CHAIN, [1, 3]), (Check.NOTHING, [1, 2, 3])]
)
def test_each_level_leaves_out_what_it_can_detect(recorder, check, kept):
    edited_record, edited_seal = recorder.ledger(2), recorder.ledger(3)
    edited_record.write_bytes(edited_record.read_bytes().replace(b"it happened", b"it did not"))
    edited_seal.write_bytes(edited_seal.read_bytes().replace(b',"synced":true', b""))
    assert numbers(read(recorder, check=check)[0]) == kept


@EVERY_CHECK
def test_a_seal_without_its_newline_is_unfinished_and_no_damage(recorder, check):
    recorder.ledger(3).write_bytes(recorder.ledger(3).read_bytes()[:-1])
    commits, reader = read(recorder, check=check)
    assert (numbers(commits), reader.bad_lines) == ([1, 2], [])


@EVERY_CHECK
def test_an_overlong_line_costs_no_commit(recorder, check):
    append(recorder.ledger(1), b"x" * (3 << 20) + b"\n")
    commits, reader = read(recorder, check=check)
    assert numbers(commits) == [1, 2, 3]
    assert check is Check.NOTHING or reader.bad_lines[0] == (at(1)[:10], 5, "the line is longer than 1 MiB")


def test_file_events_are_counted_and_system_events_are_given(recorder):
    folder = LogFolder(str(recorder.path))
    reader = read_commits(folder, verbs=search.EXCEPT_FILE_RECORDS, check=Check.NOTHING)
    seen = [(commit.records[-1]["detail"], dict(reader.file_events)) for commit in reader]
    assert seen == [("root-restored", {b"Normal": 1})] * 3
