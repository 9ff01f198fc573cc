"""`manifest` at any time, with checkpoints, prunes and damage."""

import shutil
import stat

import pytest

from tests.query.builder import ROOT, append, at, change, digest, folder_change, move, start, system

DAYS = {
    1: {"a": b"1", "b": b"1"},
    2: {"a": b"2", "b": b"1"},
    3: {"a": b"2", "c": b"1"},
    4: {"c": b"1"},
    5: {"c": b"1", "d": b"5"},
}


def listing(files):
    return [f"{digest(content)}  {ROOT}/{name}" for name, content in files.items()]


@pytest.fixture
def days(builder):
    builder.commit(at(1), change("baseline", "b", b"1"), change("baseline", "a", b"1"))
    builder.commit(at(2), change("modified", "a", b"2"))
    builder.commit(at(2, "13:00"), system("root-restored"))
    builder.commit(at(3), move("b", "c", b"1"))
    builder.checkpoint(at(3, "13:00"))
    builder.commit(at(4), change("deleted", "a", b"2"))
    builder.commit(at(5), change("created", "d", b"5"))


@pytest.mark.parametrize("checkpoint", ["kept", "removed", "altered"])
def test_each_day_and_the_edges_of_a_commit(days, builder, ask, checkpoint):
    saved = builder.path / ".state.json"
    if checkpoint == "removed":
        saved.unlink()
    elif checkpoint == "altered":
        saved.write_bytes(saved.read_bytes().replace(b"a/c", b"a/z"))
    builder.compress(3)
    for day, files in DAYS.items():
        for moment in (f"2025-03-0{day}", at(day), at(day + 1, "11:59")):
            answer = ask("manifest", "--at", moment)
            assert (answer.code, answer.lines, answer.err) == (0, listing(files), "")
    assert ask("manifest").lines == listing(DAYS[5])


def test_it_opens_only_the_days_that_it_replays_and_those_after_the_checkpoint(days, builder, ask, opened):
    ask("manifest")
    assert opened == {builder.ledger(day).name for day in (3, 4, 5)}
    builder.checkpoint(at(5, "13:00"))
    opened.clear()
    ask("manifest", "--at", "2025-03-01")
    assert opened == {builder.ledger(day).name for day in (1, 2, 5)}


def test_a_time_before_the_first_commit_is_empty(days, ask):
    answer = ask("manifest", "--at", "2024-01-01")
    assert (answer.code, answer.raw) == (0, b"")
    assert "nothing had been recorded" in answer.err


@pytest.mark.parametrize("finish", [True, False])
@pytest.mark.parametrize("pruned", [2, 4])
def test_after_a_prune(days, builder, ask, pruned, finish):
    builder.prune(1, at(5))
    builder.prune(pruned, at(6), finish=finish)
    for day in range(pruned, 6):
        answer = ask("manifest", "--at", f"2025-03-0{day}")
        assert (answer.code, answer.lines) == (0, listing(DAYS[day]))
    assert ask("manifest").lines == listing(DAYS[5])
    early = ask("manifest", "--at", at(pruned, "11:00"))
    assert (early.code, early.raw) == (3, b"")
    assert f"up to 2025-03-0{pruned} were pruned" in early.err
    assert f"Ask for 2025-03-0{pruned}T1" in early.err


def test_an_altered_base_file_is_refused(days, builder, ask):
    base = builder.prune(4, at(6))
    base.write_bytes(base.read_bytes().replace(b'"names":"c"', b'"names":"z"'))
    answer = ask("manifest")
    assert (answer.code, answer.raw) == (3, b"")
    assert str(base) in answer.err


def test_a_ledger_without_its_first_days_gives_no_partial_answer(days, builder, ask):
    builder.ledger(1).unlink()
    answer = ask("manifest", "--at", "2025-03-02")
    assert (answer.code, answer.raw) == (3, b"")
    assert "lacks the days before 2025-03-02" in answer.err


def test_a_time_in_a_missing_day_is_not_answered_from_the_day_before(days, builder, ask):
    builder.ledger(2).unlink()
    answer = ask("manifest", "--at", "2025-03-02")
    assert answer.code == 3
    assert f"{builder.ledger(3)}:1: does not follow" in answer.err


def test_a_folder_with_no_ledger(days, builder, ask):
    shutil.rmtree(builder.path / "provenance")
    answer = ask("manifest")
    assert answer.code == 3
    assert "no ledger" in answer.err


def test_an_unfinished_commit_is_not_applied(days, builder, ask):
    builder.commit(at(5), change("created", "e"))
    builder.ledger(5).write_bytes(builder.ledger(5).read_bytes()[:-9])
    answer = ask("manifest")
    assert (answer.code, answer.lines, answer.err) == (0, listing(DAYS[5]), "")


def test_a_changed_line_is_located_and_its_commit_left_out(days, builder, ask):
    builder.ledger(5).write_bytes(builder.ledger(5).read_bytes().replace(b'/d"', b'/z"'))
    answer = ask("manifest")
    assert (answer.code, answer.lines) == (3, listing(DAYS[4]))
    assert f"{builder.ledger(5)}:2: does not follow" in answer.err


def test_junk_between_commits_costs_no_commit(days, builder, ask):
    append(builder.ledger(4), b"\xff\xfe junk\n")
    answer = ask("manifest")
    assert (answer.code, answer.lines) == (3, listing(DAYS[5]))
    assert f"{builder.ledger(4)}:4: " in answer.err


def test_what_a_config_drops_or_ignores_is_forgotten(builder, ask):
    names = ("keep", "a.tmp", "cache/b", "/srv/voice/c")
    builder.commit(at(1), start([ROOT, "/srv/voice"]), *(change("baseline", name) for name in names))
    builder.commit(at(2), start(ignore=["*.tmp", "outputs/cache/"]))
    builder.commit(at(3), start([ROOT, "/srv/voice"]))
    assert len(ask("manifest", "--at", "2025-03-01").lines) == 4
    assert ask("manifest").lines == listing({"keep": b"x"})
    builder.prune(1, at(3))
    assert ask("manifest").lines == listing({"keep": b"x"})


def test_only_regular_files_are_listed_and_those_without_a_hash_are_reported(builder, ask):
    builder.commit(
        at(1),
        folder_change("created", "d"),
        change("created", "link", None, mode=stat.S_IFLNK),
        change("created", "huge", None),
        change("created", "locked", None, unreadable=True),
        change("modified", "stale", unreadable=True),
    )
    answer = ask("manifest")
    assert (answer.code, answer.lines) == (0, listing({"stale": b"x"}))
    assert [line.removeprefix(f"compsuite: {ROOT}/") for line in answer.err.splitlines()] == [
        "huge: left out, as it was not hashed",
        "locked: left out, as it could not be read",
        "stale: it could not be read, so this is its last known hash",
    ]
    files = ask("manifest", "--json").objects
    assert [(file["sha256"], file.get("unreadable")) for file in files] == [
        (None, None),
        (None, True),
        (digest(b"x"), True),
    ]


def test_a_clock_that_was_days_ahead(builder, ask):
    builder.commit(at(1), change("created", "a"))
    builder.commit(at(20), change("created", "b"))
    builder.commit(at(2), system("clock-stepped", severity="Error"), change("created", "c"))
    builder.commit(at(3), change("created", "d"))
    answer = ask("manifest", "--json", "--at", "2025-03-02")
    assert answer.names == ["a", "b", "c"]
    assert "the clock stepped back" in answer.err


def test_a_clock_that_was_years_behind_for_a_moment(days, builder, ask):
    builder.commit("2001-01-01T00:00:00.000000Z", system("clock-stepped", severity="Error"))
    assert ask("manifest", "--at", "2025-03-02").lines == listing(DAYS[2])
