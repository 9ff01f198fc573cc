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


def test_a_commit_whose_lines_are_not_written_yet_is_given_once_and_is_no_damage(follow, builder, create):
    log, rest = builder.audit(2), []

    def commit_and_write_a_part():
        create(2, "c")()
        data = log.read_bytes()
        log.write_bytes(data[:-50])
        rest.append(data[-50:])

    go_on = together(lambda: append(log, rest[0]), create(2, "d"))
    assert follow(commit_and_write_a_part, together(), go_on) == (["ab", "c", "", "d"], [])


def test_half_a_commit_that_is_taken_back_leaves_no_trace(follow, builder, create):
    ledger = builder.ledger(2)
    data = ledger.read_bytes()
    take_back = together(lambda: os.truncate(ledger, len(data)), create(2, "c"))
    assert follow(lambda: append(ledger, data[:-9]), take_back) == (["ab", "", "c"], [])


def test_a_log_replaced_by_a_copy_repeats_nothing(follow, builder, create, tmp_path):
    def replace():
        os.replace(shutil.copy(builder.audit(2), tmp_path), builder.audit(2))

    assert follow(replace, create(2, "c"), together(replace, create(2, "d"))) == (["ab", "", "c", "d"], [])


@pytest.mark.parametrize(
    "harm",
    [os.unlink, lambda log: os.truncate(log, 0), lambda log: append(log, b"junk\n")],
    ids=["removed", "emptied", "added to"],
)
def test_a_damaged_log_is_reported_once_and_following_goes_on(follow, builder, create, harm):
    log = builder.audit(2)
    step = together(lambda: harm(log), create(2, "cc"), create(2, "d"))
    rounds, (message,) = follow(step, create(2, "e"), create(3, "f"))
    assert rounds == ["ab", "ccd", "e", "f"]
    assert message.startswith(f"{log}:2: ")
    assert "compsuite repair" in message


@pytest.mark.parametrize("harm", [os.unlink, lambda file: os.truncate(file, 0)], ids=["removed", "emptied"])
@pytest.mark.parametrize("waits", [0, 1])
def test_a_ledger_that_is_lost_meanwhile_is_reported_and_repeats_nothing(
    follow, builder, create, harm, waits
):
    steps = [lambda: harm(builder.ledger(2)), create(2, "c")]
    rounds, reported = follow(*steps if waits else [together(*steps)], create(2, "d"), create(3, "e"))
    assert "".join(rounds) == "abcde"
    assert "cut or replaced" in reported[0]


def test_a_log_emptied_and_then_repaired_repeats_nothing(follow, builder, create):
    log = builder.audit(2)
    content = log.read_bytes()
    repair = together(lambda: append(log, content), create(2, "c"))
    assert follow(lambda: os.truncate(log, 0), repair) == (["ab", "", "c"], [])


def test_a_day_compressed_between_two_reads(follow, builder, create):
    step = together(create(2, "c"), create(3, "d"), lambda: builder.compress(2))
    assert follow(step, create(3, "e")) == (["ab", "cd", "e"], [])


def test_a_stray_later_file_does_not_end_the_true_day(follow, builder, create):
    rounds, (message,) = follow(builder.audit(30).touch, create(2, "c"), create(3, "d"))
    assert rounds == ["ab", "", "c", "d"]
    assert "2025-03-30" in message


def test_following_ends_when_the_period_does(builder, create):
    create(1, "a")()
    with freeze_time(at(1, "12:30")) as clock:

        def pause():
            create(1, "b")()
            clock.move_to(at(1, "13:01"))

        events = follow_events(LogFolder(str(builder.path)), None, at(1, "13:00"), Notices.silent(), pause)
        assert [event["path"][-1] for event in events] == ["a", "b"]
