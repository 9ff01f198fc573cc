"""Opens the folders of a volume without following a link, even one that is swapped in meanwhile."""

import errno
import os
from collections.abc import Iterable

from compsuite.provenance.reading import open_without_atime

MAX_PATH_BYTES = 4096
GONE_ERRORS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC


class FolderOpener:
    """Opens each folder of a volume from the one above it. Only the root itself may be a link."""

    def __init__(self, root: str, volume: str) -> None:
        self.volume = volume
        root_fd = open_without_atime(root, _FLAGS, None)
        try:
            self.top = _descend(root_fd, volume[len(root) :].split("/")[1:])
        finally:
            os.close(root_fd)
        self._last: tuple[str, int] | None = None

    def open(self, folder: str) -> int:
        """Return a descriptor of the folder, which is good until the next call."""
        if folder == self.volume:
            return self.top
        if self._last and self._last[0] == folder:
            return self._last[1]
        path, start = (
            self._last if self._last and folder.startswith(self._last[0] + "/") else (self.volume, self.top)
        )
        fd = _descend(start, folder[len(path) + 1 :].split("/"))
        if self._last:
            os.close(self._last[1])
        self._last = folder, fd
        return fd

    def close(self) -> None:
        os.close(self.top)
        if self._last:
            os.close(self._last[1])


def open_subfolder(parent: int, path: str) -> int:
    """Open the folder at `path`, given a descriptor of its parent. The caller closes it."""
    if len(path) > MAX_PATH_BYTES // 4 and len(os.fsencode(path)) > MAX_PATH_BYTES:
        raise OSError(
            errno.ENAMETOOLONG, f"its path is longer than the limit of {MAX_PATH_BYTES} bytes (PATH_MAX)"
        )
    return _descend(parent, [path.rpartition("/")[2]])


def _descend(start: int, names: Iterable[str]) -> int:
    fd = os.dup(start)
    try:
        for name in names:
            fd, above = open_without_atime(name, _FLAGS | os.O_NOFOLLOW, fd), fd
            os.close(above)
        # A folder with r but no x can be listed, yet nothing in it can be examined.
        os.stat(".", dir_fd=fd)
    except OSError:
        os.close(fd)
        raise
    return fd


def is_empty(fd: int) -> bool:
    with os.scandir(fd) as entries:
        return next(entries, None) is None
