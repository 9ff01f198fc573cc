"""The address of the control socket, and the test of whether a daemon listens on it."""

import contextlib
import os
import socket
from collections.abc import Iterator

from compsuite.records import layout

MAX_ADDRESS_BYTES = 100


@contextlib.contextmanager
def address(logs: str) -> Iterator[str]:
    """Yield a path to the log folder's socket that is short enough to bind or connect to.

    The system limits a socket's path to about 100 bytes. The path is valid only inside the `with` block.
    """
    path = f"{logs}/{layout.CONTROL}"
    if len(os.fsencode(path)) <= MAX_ADDRESS_BYTES:
        yield path
    else:
        with _short_path_to(logs) as folder:
            yield f"{folder}/{layout.CONTROL}"


def is_listening(logs: str) -> bool:
    """Whether a daemon listens on the log folder's socket, even one whose queue of connections is full."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.setblocking(False)
        try:
            with address(logs) as name:
                connection.connect(name)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return True


@contextlib.contextmanager
def _short_path_to(folder: str) -> Iterator[str]:
    """Yield a short path to a folder: through /proc/self/fd, or without /proc through a temporary link."""
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if os.path.isdir(name := f"/proc/self/fd/{fd}"):
            yield name
            return
    finally:
        os.close(fd)
    import tempfile

    # Not in $TMPDIR, which may be too long itself.
    with tempfile.TemporaryDirectory(prefix="compsuite-", dir="/tmp") as private:
        os.symlink(folder, link := f"{private}/logs")
        yield link
