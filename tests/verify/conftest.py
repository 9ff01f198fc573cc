import functools

import pytest

from compsuite.verify import commits
from tests.verify.forger import DAYS, Forger


@pytest.fixture(autouse=True)
def remembered_signatures(monkeypatch):
    """Most tests verify the same SEALs hundreds of times, and would spend half their time on it."""
    monkeypatch.setattr(commits, "signer_of", functools.lru_cache(24)(commits.signer_of))


@pytest.fixture
def forger(tmp_path) -> Forger:
    """A run that has just started."""
    forger = Forger(tmp_path)
    forger.start()
    return forger


@pytest.fixture
def running(tmp_path) -> Forger:
    """A run of four days that goes on."""
    forger = Forger(tmp_path)
    forger.live_through(DAYS)
    return forger


@pytest.fixture
def stopped(running) -> Forger:
    """A run of four days that was stopped cleanly."""
    running.stop()
    return running
