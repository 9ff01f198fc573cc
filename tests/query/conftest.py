import os

import pytest

from compsuite.provenance.folder import LogFolder
from tests.query.asking import ask_inside
from tests.query.recorder import Recorder


@pytest.fixture
def recorder(tmp_path):
    return Recorder(tmp_path / "logs")


@pytest.fixture
def ask(recorder, capsysbinary):
    """Runs a command on the recorder's folder."""
    return lambda command, *arguments: ask_inside(capsysbinary, command, "--logs", recorder.path, *arguments)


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
