import pytest

from tests.service.tools import Manager


@pytest.fixture
def manager():
    with Manager() as manager:
        yield manager
