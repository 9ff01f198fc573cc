import pytest

from tests.support.forking import forked_processes
from tests.support.powers import OwnMounts, _leave_the_hosts_mounts, may_mount, private_mounts
from tests.support.service import Manager
from tests.support.site import Site


@pytest.fixture(scope="session", autouse=True)
def _fork_servers():
    if may_mount():
        _leave_the_hosts_mounts()
    with forked_processes():
        yield


@pytest.fixture
def site(tmp_path, monkeypatch):
    """An initialised CompSuite in a scratch folder, which is also the working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COMPSUITE_CONFIG", raising=False)
    with Site(tmp_path) as site:
        yield site


@pytest.fixture(params=["watchdog", "poll"])
def backend(request, site):
    """Runs a test once with events and once by polling."""
    site.configure(watch={"backend": request.param})
    return request.param


@pytest.fixture
def disks(site):
    with OwnMounts(site.home) as disks:
        yield disks


@pytest.fixture
def mounts():
    with private_mounts() as mounts:
        yield mounts


@pytest.fixture
def manager():
    with Manager() as manager:
        yield manager
