"""`history` follows a file through its renames."""

import os
import stat

import pytest

from compsuite.query import history
from tests.query.builder import ROOT, at, change, folder_change, move, start


def steps(answer):
    return [f"{event['event']} {event['path'].removeprefix(f'{ROOT}/')}" for event in answer.objects]


@pytest.mark.parametrize("name", ["a", "d/b", "e/b"])
def test_any_of_its_names_gives_the_whole_life(builder, ask, name):
    builder.commit(at(1), change("created", "a"), change("created", "other"), folder_change("created", "d"))
    builder.commit(at(2), move("a", "d/b"), change("modified", "d/b"), change("modified", "other"))
    builder.commit(at(3), move("d", "e", None, mode=stat.S_IFDIR), move("d/b", "e/b"))
    builder.commit(at(4), change("deleted", "e/b"))
    builder.compress(2)
    answer = ask("history", "--json", f"{ROOT}/{name}")
    assert steps(answer) == ["created a", "moved d/b", "modified d/b", "moved e/b", "deleted e/b"]
    assert (answer.code, answer.err) == (0, "")
    assert steps(ask("history", "--json", f"{ROOT}/e/")) == ["created d", "moved e"]


def test_a_name_that_another_file_took_over(builder, ask):
    builder.commit(at(1), change("created", "a"), move("a", "b"), change("created", "a"))
    builder.commit(at(2), change("modified", "a"), change("modified", "b"))
    first, second = ["created a", "moved b", "modified b"], ["created a", "modified a"]
    assert steps(ask("history", "--json", f"{ROOT}/b")) == first
    latest = ask("history", "--json", f"{ROOT}/a")
    assert steps(latest) == second
    assert "2 files have had this name" in latest.err
    assert steps(ask("history", "--json", "--all", f"{ROOT}/a")) == first + second
    assert ask("history", "--all", f"{ROOT}/a").lines[3] == ""


def test_a_move_onto_a_file_ends_one_life_and_goes_on_with_the_other(builder, ask):
    builder.commit(at(1), change("created", "new"), change("created", "a"))
    builder.commit(at(2), change("deleted", "a"), move("new", "a"))
    assert steps(ask("history", "--json", f"{ROOT}/a")) == ["created new", "moved a"]
    assert steps(ask("history", "--json", "--all", f"{ROOT}/a"))[:2] == ["created a", "deleted a"]


def test_a_file_that_returns_to_its_name_is_one_file(builder, ask):
    builder.commit(at(1), change("created", "a"), move("a", "b"), move("b", "a"))
    answer = ask("history", "--json", f"{ROOT}/a")
    assert (steps(answer), answer.err) == (["created a", "moved b", "moved a"], "")


def test_a_life_that_began_in_pruned_days(builder, ask):
    builder.commit(at(1), change("created", "a"))
    builder.commit(at(2), change("modified", "a"), move("a", "b"))
    builder.prune(1, at(3))
    answer = ask("history", "--json", f"{ROOT}/b")
    assert steps(answer) == ["modified a", "moved b"]
    assert "up to 2025-03-01 were pruned" in answer.err


def test_a_relative_path_under_a_root_that_is_a_link(builder, ask, tmp_path, monkeypatch):
    (tmp_path / "real").mkdir()
    (root := tmp_path / "link").symlink_to("real")
    builder.commit(
        at(1), start([str(root)]), change("created", f"{root}/a"), change("created", f"{root}/d/a")
    )
    monkeypatch.chdir(root)
    for typed in ("a", "./a", "../real/a", "../link/a"):
        answer = ask("history", "--json", typed)
        assert (steps(answer), answer.err) == ([f"created {root}/a"], "")


def test_the_end_of_a_path_is_enough_if_only_one_has_it(builder, ask):
    builder.commit(at(1), change("created", "d/x.txt"), change("created", "e/x.txt"))
    answer = ask("history", "--json", "outputs/e/x.txt")
    assert steps(answer) == ["created e/x.txt"]
    assert f"to mean {ROOT}/e/x.txt" in answer.err
    vague = ask("history", "x.txt")
    assert (vague.code, vague.raw) == (2, b"")
    assert f"{ROOT}/d/x.txt" in vague.err


def test_a_name_that_is_not_utf8_differs_from_its_spelling(builder, ask):
    raw = os.fsdecode(b"\xff\n")
    builder.commit(at(1), change("created", raw), move(raw, "b"))
    assert len(ask("history", f"{ROOT}/\\xff\n").lines) == 2
    builder.commit(at(1), change("created", "\\xff\n"))
    assert len(ask("history", f"{ROOT}/{raw}").lines) == 2
    assert len(ask("history", f"{ROOT}/\\xff\n").lines) == 1


@pytest.mark.parametrize("limit", [2, 100])
def test_a_name_that_many_files_have(builder, ask, monkeypatch, limit):
    monkeypatch.setattr(history, "MAX_KEPT_EVENTS", limit)
    builder.commit(at(1), *(change("created", f'{folder}/"a') for folder in "cde"), move('d/"a', 'f/"a'))
    assert steps(ask("history", "--json", f'{ROOT}/d/"a')) == ['created d/"a', 'moved f/"a']


def test_an_unknown_path_exits_1(builder, ask):
    builder.commit(at(1), change("created", "a"))
    answer = ask("history", "/nowhere/\x1ba")
    assert (answer.code, answer.raw) == (1, b"")
    assert "/nowhere/\\u001ba: no event is recorded" in answer.err
