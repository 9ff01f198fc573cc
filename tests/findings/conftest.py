import pickle

import pytest

from compsuite.findings import audit_service, review


class Inline:
    """An `SubprocessJob` without the start of an interpreter, which would be most of these tests' time."""

    is_done, error = True, ""

    def __init__(self, function, *arguments):
        function, arguments = pickle.loads(pickle.dumps((function, arguments)))
        self.result = pickle.loads(pickle.dumps(function(*arguments)))

    def kill(self):
        pass


@pytest.fixture
def real_jobs():
    """Asking for it keeps the processes."""


@pytest.fixture(autouse=True)
def _asides(request, monkeypatch):
    if "real_jobs" not in request.fixturenames:
        for module in (audit_service, review):
            monkeypatch.setattr(module, "SubprocessJob", Inline)
