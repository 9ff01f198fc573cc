"""The control socket's address."""

import contextlib
import os
from collections.abc import Iterator

from compsuite.records import layout

MAX_ADDRESS_BYTES = 100


@contextlib.contextmanager
def address(logs: str) -> Iterator[str]:
    """A socket's path is limited to about 100 bytes. On Linux a descriptor shortens a longer one."""
    path = f"{logs}/{layout.CONTROL}"
    if len(os.fsencode(path)) <= MAX_ADDRESS_BYTES:
        yield path
        return
    fd = os.open(logs, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{fd}/{layout.CONTROL}"
    finally:
        os.close(fd)
