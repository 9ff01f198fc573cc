"""`read_commits`: what each level of checking gives, and where it stops."""

import pytest

from compsuite.provenance import search
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.reader import Check, read_commits
from tests.query.builder import LogFolderBuilder, append, at, change, system

EVERY_CHECK = pytest.mark.parametrize("check", Check)


@pytest.fixture
def builder(tmp_path):
    """Three days of one commit each. The first also starts the run."""
    builder = LogFolderBuilder(tmp_path / "logs")
    for day in (1, 2, 3):
        builder.commit(at(day), change("created", '"verb":"RUN"'), system("root-restored"))
    return builder


def read(builder, **options):
    reader = read_commits(LogFolder(str(builder.path)), **options)
    return list(reader), reader


def numbers(commits):
    return [commit.end.commit for commit in commits]


@EVERY_CHECK
def test_start_until_and_verbs_select_the_same_at_every_level(builder, monkeypatch, check):
    monkeypatch.setattr(search, "BLOCK_BYTES", 100)
    builder.compress(2)
    commits, _ = read(builder)
    assert [it.records for it in read(builder, check=check)[0]] == [it.records for it in commits]
    assert numbers(read(builder, check=check, start=commits[0].end)[0]) == [2, 3]
    assert numbers(read(builder, check=check, until=1)[0]) == [1]
    assert numbers(read(builder, check=check, until=at(2)[:10])[0]) == [1, 2]
    runs, _ = read(builder, check=check, verbs=["RUN"])
    assert [[record["verb"] for record in commit.records] for commit in runs] == [["RUN"], [], []]


@pytest.mark.parametrize(
    ("check", "kept"), [(Check.SIGNATURES, [1]), (Check.CHAIN, [1, 3]), (Check.NOTHING, [1, 2, 3])]
)
def test_each_level_leaves_out_what_it_can_detect(builder, check, kept):
    edited_record, edited_seal = builder.ledger(2), builder.ledger(3)
    edited_record.write_bytes(edited_record.read_bytes().replace(b"it happened", b"it did not"))
    edited_seal.write_bytes(edited_seal.read_bytes().replace(b',"synced":true', b""))
    assert numbers(read(builder, check=check)[0]) == kept


@EVERY_CHECK
def test_a_seal_without_its_newline_is_unfinished_and_no_damage(builder, check):
    builder.ledger(3).write_bytes(builder.ledger(3).read_bytes()[:-1])
    commits, reader = read(builder, check=check)
    assert (numbers(commits), reader.bad_lines) == ([1, 2], [])


@EVERY_CHECK
def test_an_overlong_line_costs_no_commit(builder, check):
    append(builder.ledger(1), b"x" * (3 << 20) + b"\n")
    commits, reader = read(builder, check=check)
    assert numbers(commits) == [1, 2, 3]
    assert check is Check.NOTHING or reader.bad_lines[0] == (at(1)[:10], 6, "the line is longer than 1 MiB")


def test_file_events_are_counted_and_system_events_are_given(builder):
    folder = LogFolder(str(builder.path))
    reader = read_commits(folder, verbs=search.EXCEPT_FILE_RECORDS, check=Check.NOTHING)
    seen = [(commit.records[-2]["detail"], dict(reader.file_events)) for commit in reader]
    assert seen == [("root-restored", {b"Normal": 1})] * 3
