"""Every matcher of patterns agrees with `git check-ignore`, and none backtracks without bound."""

import itertools
import json
import random
import subprocess

import pytest
from typer.testing import CliRunner

from compsuite import load_config
from compsuite.classifier.lint import pattern_mistake
from compsuite.classifier.rule_index import LiteralPrefilter
from compsuite.cli import app
from compsuite.config.model import Config
from compsuite.errors import UsageError
from compsuite.paths.patterns import Patterns, compile_pattern, named_roots
from compsuite.paths.roots import Roots
from compsuite.query.selection import PathFilter
from compsuite.verify.scope import WatchScope

ROOT = "/srv/r"
CLASSES = ["alnum", "alpha", "blank", "cntrl", "digit", "graph"]
CLASSES += ["lower", "print", "punct", "space", "upper", "xdigit"]
NAMES = ["a", "b", "1", "ab", "aba", "a1b", "abab", "A", "-", "]", "a]", "[", "\\", "a ", "*", "a\nb"]
BRACKETS = ["[ab]", "[!a]", "[^1]", "[]a]", "[!]]", r"[\]]", r"[a\-1]", "[a-]", "[--1]", "[1-a-]", r"[A-\]]"]
BRACKETS += ["[[:digit:]]", "[![:alpha:]]", "[[:upper:]b]", "[[:digit:]-a]", "[[:a]", "[[]", "[:digit:]"]
PIECES = [*["a", "b", "*", "*", "?"] * 6, "1", "]", r"\*", r"\\", "\\ ", " ", *BRACKETS]
UNMATCHABLE = ["[[:digits:]]", "[[:DIGIT:]].wav", "[[::]]", "[[:digit:]", r"[a\]"]


@pytest.fixture
def git_ignores(tmp_path):
    """A function for the paths that git ignores under each list of patterns. Git takes them for files."""
    subprocess.run(["git", "init", "-q", tmp_path], check=True)

    def ask(lists, paths):
        for number, lines in enumerate(lists):
            (tmp_path / str(number)).mkdir()
            (tmp_path / f"{number}/.gitignore").write_text("\n".join(lines) + "\n")
        asked = "".join(f"{number}/r/{path}\0" for number in range(len(lists)) for path in paths)
        command = ["git", "-c", "core.ignoreCase=false", "check-ignore", "--no-index", "--stdin", "-z"]
        done = subprocess.run(command, input=asked.encode(), cwd=tmp_path, capture_output=True)
        assert not done.stderr
        ignored = set(done.stdout.decode().split("\0"))
        return [{path for path in paths if f"{number}/r/{path}" in ignored} for number in range(len(lists))]

    return ask


def by_the_daemon(lines, paths):
    patterns = Patterns(lines, [ROOT])
    return {path for path in paths if patterns.match(f"{ROOT}/{path}", False)}


def by_the_verifier(lines, paths):
    scope = WatchScope({"watch": {"roots": [ROOT], "ignore": lines}})
    return {path for path in paths if not scope.has(f"{ROOT}/{path}", False)}


def by_a_query(lines, paths):
    globs = PathFilter(lines, iter([Roots([ROOT])]))
    return {path for path in paths if globs.match({"event": "created", "path": f"{ROOT}/{path}"})}


def random_name(rng):
    if rng.random() < 0.3:
        return rng.choice(["**", "**", "*", "***"])
    name = "".join(rng.choices(PIECES, k=rng.randint(1, 3)))
    # Some versions of git let the `**` of `a**/b` cross folders, against their own manual.
    return random_name(rng) if "**" in name or name.isspace() else name


def random_pattern(rng):
    names = "/".join(random_name(rng) for _ in range(rng.choice([1, 1, 2, 3, 5])))
    return rng.choice(["", "r/", "/r/", "**/"]) + names + rng.choice(["", "", "", "/", " "])


def test_random_patterns_match_what_git_ignores(git_ignores):
    rng = random.Random(1)
    paths = {"/".join(rng.choices(NAMES, k=rng.randint(1, 5))) for _ in range(120)}
    lists = [[random_pattern(rng)] for _ in range(400)]
    lists += [[random_pattern(rng), "!" + random_pattern(rng)] for _ in range(100)]
    answers = git_ignores(lists, paths)
    assert sum(0 < len(ignored) < len(paths) for ignored in answers) > 100
    for lines, ignored in zip(lists, answers, strict=True):
        assert by_the_daemon(lines, paths) == ignored, lines
        assert by_the_verifier(lines, paths) == ignored, lines
        if len(lines) == 1 and ignored:
            assert by_a_query(lines, paths) >= ignored, lines
            assert named_roots(lines[0], [ROOT]), lines
            literal = LiteralPrefilter(set(lines), [ROOT]).literal_of[lines[0]]
            assert all(literal in f"{ROOT}/{path}" for path in ignored), lines


@pytest.mark.parametrize("matched", [by_the_daemon, by_the_verifier, by_a_query])
def test_each_bracket_holds_the_characters_that_it_does_in_git(git_ignores, matched):
    paths = [f"x{chr(code)}y" for code in range(1, 128)]
    brackets = [*BRACKETS, *(f"[{no}[:{name}:]]" for name in CLASSES for no in ("", "!"))]
    lists = [[f"r/x{bracket}y"] for bracket in brackets]
    for lines, ignored in zip(lists, git_ignores(lists, paths), strict=True):
        assert ignored and matched(lines, paths) == ignored, lines


def test_what_git_cannot_match_is_refused_and_matches_nothing_where_it_is_on_record(git_ignores):
    paths = ["".join(name) for name in itertools.product("1ad:[\\", ["", "]", "].wav", ".wav"])]
    assert not any(git_ignores([[line] for line in UNMATCHABLE], paths))
    for line in UNMATCHABLE:
        with pytest.raises(ValueError, match=r"\[range\]|not a character class"):
            compile_pattern(line)
        with pytest.raises(UsageError):
            by_a_query([line], paths)
        assert by_the_daemon([line, "1.wav"], paths) == by_the_verifier([line, "1.wav"], paths) == {"1.wav"}


def test_a_log_folder_opens_whose_recorded_config_has_a_pattern_that_is_refused(site, monkeypatch):
    site.write("a.txt")
    site.scan()
    site.configure(watch={"ignore": UNMATCHABLE})
    with pytest.raises(UsageError, match=r"\[:digits:\] is not a character class"):
        site.scan()
    site.configure(watch={"ignore": []})
    as_recorded = load_config(site.config).effective()
    as_recorded["watch"]["ignore"] = UNMATCHABLE
    with monkeypatch.context() as patch:
        # Record the config as a version that accepted these patterns did.
        patch.setattr(Config, "effective", lambda _: as_recorded)
        site.scan()
    assert as_recorded in [record.get("config") for record in site.ledger(verb="RUN")]
    (site.logs / ".state.json").unlink()
    site.write("b.txt")
    site.scan()
    assert site.replayed() == site.on_disk()
    assert CliRunner().invoke(app, ["verify", "--files"]).exit_code == 0


# A matcher that backtracks needs years for each of these, so only the suite's own timeout is a bound.
@pytest.mark.parametrize("matched", [by_the_daemon, by_the_verifier, by_a_query])
@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("*_" * 30 + "*.wav", "_" * 200),
        ("*[_a]?" * 30 + "*.wav", "_" * 200),
        ("**/_/" * 30 + "*.wav", "_/" * 200),
        ("**/*_*_*/" * 30 + "*.wav", "_____/" * 200),
    ],
    ids=["stars", "brackets", "double-stars", "both"],
)
def test_many_wildcards_do_not_hang(matched, line, start):
    assert matched([line], [f"{start}x.wav", f"{start}x.txt"]) == {f"{start}x.wav"}


def test_the_check_of_a_pattern_does_not_hang():
    assert "can never match" in pattern_mistake("*_" * 30 + "x/a", Roots(["/srv/" + "_" * 200]))
    assert pattern_mistake("{," * 20_000, Roots([ROOT])) is None


def test_ignore_rules_windows_and_queries_take_classes_and_many_stars(site):
    stars, name = "*_" * 30 + "*.wav", "_" * 200
    rule = {"name": "takes", "severity": "Error", "paths": [stars, "take[[:digit:]].txt"]}
    site.configure(watch={"ignore": [stars, "[[:digit:]].wav"]}, rules=[rule])
    site.scan()
    opening = ["window", "open", "--paths", stars, "--minutes", "5", "--reason", "test"]
    assert CliRunner().invoke(app, opening).exit_code == 0
    for each in (f"{name}.wav", f"{name}.txt", "1.wav", "take1.txt"):
        site.write(each)
    site.scan()
    assert sorted(site.news()) == [f"created {name}.txt", "created take1.txt", "window-opened"]
    shown = CliRunner().invoke(app, ["log", "--json", "--path", stars, "--path", "*[[:digit:]].txt"]).stdout
    assert json.loads(shown)["rule"] == "takes"
    assert CliRunner().invoke(app, ["verify", "--files"]).exit_code == 0


def test_a_recorded_file_that_an_unchanged_pattern_now_ignores_is_not_recorded_as_deleted(site, monkeypatch):
    site.configure(watch={"ignore": ["[[:digit:]].wav"]})
    site.write("1.wav")
    with monkeypatch.context() as patch:
        # As version 0.1.0 read the pattern.
        patch.setattr(Patterns, "match", lambda *_: False)
        site.scan()
    assert site.news() == ["baseline 1.wav"]
    assert "1.wav" in CliRunner().invoke(app, ["manifest"]).stdout
    site.write("1.wav", "more\n")
    site.scan()
    assert site.news() == ["coverage-reduced"]
    assert "1.wav" not in CliRunner().invoke(app, ["manifest"]).stdout
    site.scan()
    assert site.news() == []
    assert CliRunner().invoke(app, ["verify", "--files"]).exit_code == 0
