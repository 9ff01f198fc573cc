"""The control socket's address, and whether a run listens there."""

import contextlib
import os
import socket
from collections.abc import Iterator

from compsuite.records import layout

MAX_ADDRESS_BYTES = 100


@contextlib.contextmanager
def address(logs: str) -> Iterator[str]:
    """A name of the socket that is short enough to bind or connect to: the limit is about 100 bytes."""
    path = f"{logs}/{layout.CONTROL}"
    if len(os.fsencode(path)) <= MAX_ADDRESS_BYTES:
        yield path
    else:
        with _short_name(logs) as folder:
            yield f"{folder}/{layout.CONTROL}"


def is_listening(logs: str) -> bool:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.setblocking(False)
        try:
            with address(logs) as name:
                connection.connect(name)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return True


@contextlib.contextmanager
def _short_name(folder: str) -> Iterator[str]:
    """The folder by way of a descriptor, or where there is no /proc, of a link in a private folder."""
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
