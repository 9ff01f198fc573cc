"""The filters of `log`, and which days it opens."""

import pytest
from freezegun import freeze_time

from tests.query.builder import ROOT, at, change, move, start, system


@pytest.fixture
def week(builder):
    for day in range(1, 8):
        builder.commit(at(day), change("created", f"day{day}"))


@pytest.fixture
def mixed(builder):
    builder.commit(
        at(1),
        start([ROOT, "/srv/voice"]),
        change("created", "a.txt"),
        change("created", "sub/run.sh", severity="Error", rule="forbidden-extension"),
        change("deleted", "/srv/voice/outputs/b.txt", severity="Warning", rule="deletion"),
        move("a.txt", "/srv/voice/c.wav"),
        system("root-restored", "/srv/voice"),
    )


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ("", "a.txt run.sh b.txt c.wav voice"),
        ("--severity warning", "run.sh b.txt"),
        ("--severity Error", "run.sh"),
        ("--rule deletion --rule root-restored", "b.txt voice"),
        ("--event CREATED", "a.txt run.sh"),
        ("--event created --severity warning", "run.sh"),
        ("--path *.sh --path *.wav", "run.sh c.wav"),
        ("--path outputs/*.txt", "a.txt c.wav"),
        ("--path /outputs/sub/", "run.sh"),
        ("--path voice", "b.txt c.wav voice"),
        ("--path /srv/outputs/**/*.sh", "run.sh"),
        ("--path sr*", ""),
    ],
)
def test_filters(mixed, ask, flags, names):
    answer = ask("log", "--json", *flags.split())
    assert (answer.code, answer.names, answer.err) == (0, names.split(), "")


def test_an_id_or_its_start_selects_one_event(mixed, ask):
    wanted = ask("log", "--json").objects[2]
    assert ask("log", "--json", "--id", wanted["id"]).objects == [wanted]
    assert ask("log", "--json", "--id", wanted["id"][:13].upper()).objects == [wanted]


def test_a_pattern_finds_files_under_a_root_that_was_dropped(builder, ask):
    builder.commit(at(1), start(["/old/tapes"]), change("created", "/old/tapes/a"))
    builder.commit(at(2), start(), change("created", "b"))
    builder.checkpoint(at(2))
    assert ask("log", "--json", "--path", "tapes/*").names == ["a"]
    assert ask("log", "--json", "--path", "old").names == []


def test_a_pattern_still_matches_when_the_roots_are_not_on_record(week, builder, ask):
    builder.ledger(1).unlink()
    assert ask("log", "--json", "--path", "outputs/day3").names == ["day3"]


@pytest.mark.parametrize(
    "flags",
    [
        "--severity loud",
        "--event renamed",
        "--since soon",
        "--since 1d --until 2d",
        "--path ./a",
        "--path !a",
        "--json --format csv",
        "--format xml",
    ],
)
def test_bad_usage_exits_2(mixed, ask, flags):
    answer = ask("log", *flags.split())
    assert (answer.code, answer.raw) == (2, b"")
    assert flags.split()[1] in answer.err or flags.split()[0] in answer.err


@pytest.mark.parametrize(
    ("flags", "days"),
    [
        ("--since 2025-03-03 --until 2025-03-04", "34"),
        ("--since 2025-03-06T12:00", "67"),
        ("--until 2025-03-02T12:59+01:00", "1"),
        ("--since 2d", "67"),
        ("--since 2h", "7"),
        ("--until 9999-12-31", "1234567"),
    ],
)
def test_periods(week, ask, flags, days):
    with freeze_time(at(7, "13:00")):
        assert ask("log", "--json", *flags.split()).names == [f"day{day}" for day in days]


def test_only_the_days_around_the_period_and_the_ledgers_end_are_opened(week, builder, ask, opened):
    builder.checkpoint(at(7))
    assert ask("log", "--since", "2025-03-03", "--until", "2025-03-03", "--path", "day*").code == 0
    ledgers = {builder.ledger(day).name for day in (2, 3, 4, 5, 7)}
    assert opened == {builder.audit(3).name, builder.audit(4).name, *ledgers}


def test_a_step_back_over_midnight_is_found_in_the_next_day(week, builder, ask):
    builder.commit(at(6, "23:59"), system("clock-stepped"), change("created", "late"))
    assert ask("log", "--json", "--event", "created", "--until", "2025-03-06").names[-2:] == ["day6", "late"]
    assert ask("log", "--json", "--since", "2025-03-07").names == ["day7"]


def test_a_step_back_of_days_is_found_however_far_ahead_it_lies(week, builder, ask):
    builder.commit(at(2, "18:00"), system("clock-stepped", severity="Error"), change("created", "late"))
    builder.commit(at(8), change("created", "day8"))
    flags = "--json", "--event", "created", "--since", "2025-03-02", "--until", "2025-03-02"
    assert ask("log", *flags).names == ["day2", "late"]
    (builder.path / "escalations.log").write_bytes(b"")
    assert ask("log", *flags).names == ["day2", "late"]


def test_compressed_days_read_the_same(week, builder, ask):
    before = ask("log")
    builder.compress(1)
    builder.compress(3)
    assert ask("log") == before


def test_a_period_that_reaches_into_pruned_days_says_so(week, builder, ask):
    builder.prune(2, at(7))
    answer = ask("log", "--json", "--until", "2025-03-03")
    assert (answer.code, answer.names) == (0, ["day3"])
    assert "up to 2025-03-02 were pruned" in answer.err
    assert ask("log", "--since", "2025-03-03").err == ""
