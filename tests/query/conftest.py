"""Fixtures for the query tests: a log folder to build, and a way to run commands on it."""

import os

import pytest

from compsuite.provenance.folder import LogFolder
from tests.query.builder import LogFolderBuilder
from tests.query.commands import run_in_process


@pytest.fixture
def builder(tmp_path):
    return LogFolderBuilder(tmp_path / "logs")


@pytest.fixture
def ask(builder, capsysbinary):
    """Runs a command on the builder's folder."""
    return lambda command, *arguments: run_in_process(
        capsysbinary, command, "--logs", builder.path, *arguments
    )


@pytest.fixture
def opened(monkeypatch):
    """The names of the daily files that have been opened."""
    names, open_day = set(), LogFolder.open_day

    def noting(folder, name):
        if "-20" in name:
            names.add(os.path.basename(name))
        return open_day(folder, name)

    monkeypatch.setattr(LogFolder, "open_day", noting)
    return names
