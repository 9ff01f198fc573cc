"""The log folder: what is in it, and the writer's lock on it."""

import contextlib
import errno
import fcntl
import gzip
import os
import re
import stat
import time
from collections.abc import Iterator
from typing import IO, cast

from compsuite.errors import Locked
from compsuite.provenance.writing import hand_to_owner, sync_path
from compsuite.records import layout

FOLDER_MODE = 0o750
LOCK_TRIES = 10


class LogFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        self._lock: int | None = None

    def __truediv__(self, name: str) -> str:
        return f"{self.path}/{name}"

    def stat(self, name: str) -> os.stat_result | None:
        """The stat of a regular file. Anything else counts as missing, since links are never followed."""
        try:
            found = os.lstat(self / name)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return found if stat.S_ISREG(found.st_mode) else None

    def size(self, name: str) -> int:
        found = self.stat(name)
        return found.st_size if found else 0

    def names(self, subfolder: str = "") -> Iterator[str]:
        """The regular files in the folder itself or a subfolder, as names relative to the log folder."""
        with (
            contextlib.suppress(FileNotFoundError, NotADirectoryError),
            os.scandir(self / subfolder) as entries,
        ):
            for entry in entries:
                if entry.is_file(follow_symlinks=False):
                    yield os.path.join(subfolder, entry.name)

    def ledger_days(self) -> list[str]:
        return self._days(layout.LEDGER_FOLDER, layout.LEDGER_FILE)

    def audit_days(self) -> list[str]:
        return self._days("", layout.AUDIT_FILE)

    def base_days(self) -> list[str]:
        return self._days(layout.LEDGER_FOLDER, layout.BASE_FILE)

    def base_files(self) -> list[str]:
        return [layout.base_name(day) for day in self.base_days()]

    def _days(self, subfolder: str, pattern: re.Pattern[str]) -> list[str]:
        matches = (pattern.fullmatch(os.path.basename(name)) for name in self.names(subfolder))
        return sorted({match[1] for match in matches if match})

    @contextlib.contextmanager
    def open_day(self, name: str) -> Iterator[IO[bytes]]:
        """A day's plain bytes, compressed or not. For the ledger's own lines, and commands that only read."""
        try:
            fd, packed = os.open(self / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), False
        except FileNotFoundError:
            fd, packed = os.open(self / f"{name}.gz", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), True
        with open(fd, "rb") as file:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if packed else file

    def claim(self) -> None:
        """Create what is missing of the folder, and hold its lock. Call it again if the folder may be gone.

        The lock is on the folder itself: a lock file could be deleted, and let a second writer in.
        """
        _make_folder(self.path)
        if self._lock is None or not os.path.samestat(os.fstat(self._lock), os.stat(self.path)):
            self.release()
            self._lock = _lock(self.path)
        for name in layout.SUBFOLDERS:
            if _make_folder(self / name):
                hand_to_owner(self / name)
            if os.path.islink(self / name):
                raise OSError(
                    errno.ELOOP, "It is a link, and links in the log folder are never followed", self / name
                )

    def has_writer(self) -> bool:
        """Whether another process holds the lock. It writes nothing, and needs only to read the folder."""
        fd = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC)
        try:
            fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(fd)
        return False

    def release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None


def _make_folder(path: str) -> bool:
    """Returns whether it was missing."""
    if os.path.isdir(path):
        return False
    os.makedirs(path, FOLDER_MODE, exist_ok=True)
    sync_path(os.path.dirname(path))
    # A set-group-id bit from the parent is how a readers' group is handed down.
    with contextlib.suppress(PermissionError):
        _set_mode(path, FOLDER_MODE | os.stat(path).st_mode & stat.S_ISGID)
    return True


def _set_mode(folder: str | int, mode: int) -> None:
    """Even a chmod that changes nothing clears the set-group-id bit, if the caller is not in the group."""
    if stat.S_IMODE(os.stat(folder).st_mode) != mode:
        os.chmod(folder, mode)


def _lock(path: str) -> int:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC)
    # A reader that asks whether a writer is alive holds the lock for a moment.
    for _ in range(LOCK_TRIES):
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Git, for one, creates the folder open to all.
            with contextlib.suppress(OSError):
                _set_mode(fd, stat.S_IMODE(os.fstat(fd).st_mode) & ~0o007)
            return fd
        time.sleep(0.02)
    os.close(fd)
    raise Locked(
        f"{path}: another CompSuite holds the lock on this log folder. Stop it, or wait for it to end."
    )
