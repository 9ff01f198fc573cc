"""`log --follow` loses and repeats no line, whatever happens to the files."""

import os
import shutil

import pytest
from freezegun import freeze_time

from compsuite.provenance.folder import LogFolder
from compsuite.query.follow import follow_events
from compsuite.query.lines import Notices
from tests.query.builder import append, at, change


class Waiting(Exception):
    pass


@pytest.fixture
def follow(builder):
    """Takes one step at each pause. Gives the names that came before each, and all that was reported."""

    def run(*steps, since=None):
        rounds, reported, todo = [[]], [], list(steps)

        def pause():
            if not todo:
                raise Waiting
            todo.pop(0)()
            rounds.append([])

        with pytest.raises(Waiting):
            for event in follow_events(
                LogFolder(str(builder.path)), since, None, Notices(reported.append), pause
            ):
                rounds[-1].append(os.path.basename(event["path"]))
        return ["".join(names) for names in rounds], reported

    builder.commit(at(1), change("created", "a"))
    builder.commit(at(2), change("created", "b"))
    return run


@pytest.fixture
def create(builder):
    return lambda day, name: lambda: builder.commit(at(day), change("created", name))


def together(*steps):
    return lambda: [step() for step in steps]


def test_it_follows_across_midnight_and_loses_no_last_line(follow, create):
    late = together(create(2, "d"), create(3, "e"), create(5, "f"))
    assert follow(create(2, "c"), late, create(5, "g")) == (["ab", "c", "def", "g"], [])


def test_a_period_that_starts_after_the_newest_day(follow, create):
    assert follow(create(3, "c"), since=at(3, "00:00")) == (["", "c"], [])


def test_half_a_line_waits_for_its_end(follow, builder):
    line = builder.audit(1).read_bytes().replace(b'/a"', b'/c"')
    steps = [lambda part=part: append(builder.audit(2), part) for part in (line[:50], line[50:-1], b"\n")]
    assert follow(*steps) == (["ab", "", "", "c"], [])


def test_half_a_line_that_is_taken_back_leaves_no_trace(follow, builder, create):
    log = builder.audit(2)
    size = log.stat().st_size
    take_back = together(lambda: os.truncate(log, size), create(2, "c"))
    assert follow(lambda: append(log, b'{"ts":"1999'), take_back) == (["ab", "", "c"], [])


def test_a_log_replaced_by_a_copy_repeats_nothing(follow, builder, create, tmp_path):
    def replace():
        os.replace(shutil.copy(builder.audit(2), tmp_path), builder.audit(2))

    assert follow(replace, create(2, "c"), together(replace, create(2, "d"))) == (["ab", "", "c", "d"], [])


def test_a_log_that_is_moved_away_is_read_to_its_end(follow, builder, create, tmp_path):
    rotate = together(create(2, "c"), lambda: builder.audit(2).rename(tmp_path / "old"))
    assert follow(rotate, create(2, "d")) == (["ab", "c", "d"], [])


def test_a_log_emptied_and_filled_between_two_reads(follow, builder, create):
    refill = together(lambda: os.truncate(builder.audit(2), 0), create(2, "cc"), create(2, "d"))
    assert follow(refill) == (["ab", "ccd"], [])


def test_a_log_emptied_and_then_repaired_repeats_nothing(follow, builder, create):
    log = builder.audit(2)
    content = log.read_bytes()
    repair = together(lambda: append(log, content), create(2, "c"))
    assert follow(lambda: os.truncate(log, 0), repair) == (["ab", "", "c"], [])


def test_a_day_compressed_between_two_reads(follow, builder, create):
    step = together(create(2, "c"), create(3, "d"), lambda: builder.compress(2))
    assert follow(step, create(3, "e")) == (["ab", "cd", "e"], [])


def test_a_stray_later_file_does_not_end_the_true_day(follow, builder, create):
    assert follow(builder.audit(30).touch, create(2, "c"), create(3, "d")) == (["ab", "", "c", "d"], [])


def test_a_damaged_line_is_reported_once_and_following_goes_on(follow, builder, create):
    rounds, reported = follow(lambda: append(builder.audit(2), b"junk\n"), create(2, "c"))
    assert rounds == ["ab", "", "c"]
    assert reported == [f"{builder.audit(2)}:2: not an audit line: it is not JSON"]


def test_following_ends_when_the_period_does(builder, create):
    create(1, "a")()
    with freeze_time(at(1, "12:30")) as clock:

        def pause():
            create(1, "b")()
            clock.move_to(at(1, "13:01"))

        events = follow_events(LogFolder(str(builder.path)), None, at(1, "13:00"), Notices.silent(), pause)
        assert [event["path"][-1] for event in events] == ["a", "b"]
