"""What the tests take from the machine they run on: the checkout, other programs, and ports."""

import os
import shutil
import socket
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]


def tool(name):
    """Return the program's path, or skip the test if it is not installed."""
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(
        f"{name} is not installed"
    )


def free_port():
    """Return a TCP port on loopback that is not in use now."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
