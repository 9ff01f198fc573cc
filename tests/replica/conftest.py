import pytest

from tests.replica.helpers import Replica


@pytest.fixture
def replica(site):
    """A folder to which the site ships as `web1`."""
    return Replica(site)
