"""Fixtures for the tests of kept content."""

from functools import partial

import pytest

from tests.query.commands import run_in_process


@pytest.fixture
def site(site):
    """A site that keeps every file of its first root."""
    site.configure(content={"paths": ["outputs/**"]})
    return site


@pytest.fixture
def run(site, capsysbinary):
    """Runs a command of the site in the test's process."""
    return partial(run_in_process, capsysbinary)
