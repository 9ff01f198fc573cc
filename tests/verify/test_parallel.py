"""Several cores give the report that one gives."""

import os

import pytest

from compsuite.verify import parallel
from compsuite.verify.commits import RawCommit, parse_commit
from tests.verify.checks import check, replace
from tests.verify.forger import DAYS, ledger_of

# The test runner may have a thread of its own, which holds nothing that a child needs.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture
def children(monkeypatch):
    """Allows three children on any machine, and lists their ids."""
    fork, ids = os.fork, []
    monkeypatch.setattr(os, "fork", lambda: ids.append(fork()) or ids[-1])
    monkeypatch.setattr(parallel, "children_allowed", lambda: 3)
    return ids


def assert_ended(ids):
    assert ids
    for each in ids:
        with pytest.raises(ChildProcessError):
            os.waitpid(each, os.WNOHANG)


@pytest.mark.parametrize("trouble", [None, "no fork", "children die"])
def test_the_same_report(stopped, children, monkeypatch, patch_verifier, trouble):
    replace(stopped.logs / ledger_of(DAYS[1]), b".txt", b".TXT")
    wanted, parent = check(stopped).as_data(), os.getpid()
    assert (wanted["ok"], children) == (False, [])
    monkeypatch.setattr(parallel, "JOB_BYTES", 2000)
    if trouble == "no fork":
        monkeypatch.setattr(os, "fork", lambda: os.close(-1))
    elif trouble:
        patch_verifier("parse_commit", lambda it: parse_commit(it) if os.getpid() == parent else 1 / 0)
    assert check(stopped).as_data() == wanted
    if trouble != "no fork":
        assert_ended(children)


def test_a_job_of_tiny_commits_is_bounded_too(monkeypatch):
    monkeypatch.setattr(parallel, "children_allowed", lambda: 0)
    raw_commits = iter([RawCommit("file", DAYS[0], 1, None, b'"verb":"SEAL"\n', 0)] * 20_000)
    next(parallel.parse_commits(raw_commits))
    assert len(list(raw_commits)) > 10_000


def test_an_interruption_leaves_no_child(stopped, children, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(parallel, "JOB_BYTES", 1)
    with pytest.raises(KeyboardInterrupt):
        check(stopped, progress=interrupt)
    assert_ended(children)
