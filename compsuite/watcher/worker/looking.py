"""Looking at dirty paths: a stat, and for a changed file the one read that hashes it."""

import errno
import fcntl
import os
import stat
import time
from typing import Any

from compsuite.errors import describe
from compsuite.paths.tree import is_within
from compsuite.provenance import read_file
from compsuite.records.entry import NO_XATTRS, UNTRUSTED_CTIME, entry_fields, signature_of, stat_fields
from compsuite.watcher.worker import protocol as p
from compsuite.watcher.worker.channel import Channel
from compsuite.watcher.worker.folders import GONE, Folders, is_empty, open_subfolder, xattrs_digest
from compsuite.watcher.worker.sniffing import HEAD_BYTES, Sniffer

# A write in the same tick as the last one leaves the stat as it was. Whole seconds mean a coarse clock.
FINE_TICK_NS = 30_000_000
COARSE_TICK_NS = 3_000_000_000
_REPLACED = (*GONE, errno.EINVAL, errno.ENXIO)

Result = tuple[int, Any, tuple[Any, ...] | None, tuple[str, ...], str | None]


def look_at_paths(
    channel: Channel, folders: Folders, items: list[Any], max_read: int, max_hash: int, real_roots: list[str]
) -> None:
    """Send a result for the first items `(path, known signatures, expected signature, flags, old sizes)`."""
    looker = _Looker(channel, folders, max_read, max_hash, real_roots)
    results: list[Result] = []
    for item in items:
        results.append(looker.look(*item))
        if channel.time_is_up():
            break
    channel.send(p.DONE, results)


class _Looker:
    def __init__(
        self, channel: Channel, folders: Folders, max_read: int, max_hash: int, roots: list[str]
    ) -> None:
        self._channel = channel
        self._folders = folders
        self._max_read = max_read
        self._max_hash = max_hash
        self._real_roots = roots
        # Of the file being read.
        self._flags = 0
        self._fd = -1
        self._opened = os.stat_result((0,) * 10)
        self._xattrs = NO_XATTRS
        self._being_written = False
        self._limit: int | None = None
        self._sniffer = Sniffer()

    def look(
        self, path: str, known: tuple[bytes, ...], expected: bytes | None, flags: int, sizes: tuple[int, ...]
    ) -> Result:
        folder, _, name = path.rpartition("/")
        try:
            parent = self._folders.open(folder)
        except OSError as error:
            return (p.ABSENT if error.errno in GONE else p.HIDDEN), None, None, (), None
        try:
            found = os.lstat(name, dir_fd=parent)
        except OSError as error:
            return (p.ABSENT if error.errno in GONE else p.SEEN), None, None, (), describe(error)
        if not stat.S_ISREG(found.st_mode):
            return self._look_at_other(parent, path, found)
        signature = signature_of(found)
        if signature in known and not flags & p.FORCE:
            return p.SAME, signature, None, (), None
        if expected is not None and signature != expected and not flags & p.OVERDUE:
            return p.UNSETTLED, signature, None, (), None
        if self._max_read < found.st_size <= self._max_hash:
            return p.LARGE, found.st_size, None, (), None
        self._flags = flags
        self._limit = HEAD_BYTES if found.st_size > self._max_hash else None
        return self._read(parent, name, found, expected not in (None, signature), sizes)

    def _read(
        self, parent: int, name: str, found: os.stat_result, restless: bool, sizes: tuple[int, ...]
    ) -> Result:
        started = time.time_ns()
        self._sniffer.reset()
        reading = read_file(
            name, self._progress, limit=self._limit, dir_fd=parent, inspect=self._inspect, marks=sizes
        )
        read: tuple[Any, ...] = reading[:3]
        overdue = self._flags & p.OVERDUE
        if reading.errno == errno.ECANCELED:
            return p.LATER, None, read, (), None
        # EAGAIN: a file server holds a lease, and has now been asked to give it up.
        if reading.errno in _REPLACED or (reading.errno in (errno.EAGAIN, errno.EBUSY) and not overdue):
            return p.UNSETTLED, None, read, (), None
        if reading.after is None:
            return p.SEEN, entry_fields(found, unreadable=True), read, (), reading.error
        if self._being_written and not overdue:
            return p.OPEN, None, read, (), None
        changed = stat_fields(reading.after) != stat_fields(found)
        if changed and not overdue:
            return p.UNSETTLED, signature_of(reading.after), read, (), None

        opened = self._opened
        mode, size, mtime_ns, ctime_ns, inode = stat_fields(opened)
        facts: tuple[str, ...] = ("growing",) if changed or restless or self._being_written else ()
        if opened.st_size > self._max_hash:
            sha256, facts = None, (*facts, "unhashed")
        else:
            sha256, size = reading.sha256, reading.size if changed else size
        if sizes:
            read += (reading.starts, mtime_ns == ctime_ns)
        tick = FINE_TICK_NS if ctime_ns % 1_000_000_000 else COARSE_TICK_NS
        if changed or abs(started - ctime_ns) < tick:
            ctime_ns = UNTRUSTED_CTIME
        fields = (
            mode,
            size,
            mtime_ns,
            ctime_ns,
            inode,
            opened.st_uid,
            opened.st_gid,
            0,
            False,
            sha256,
            self._xattrs,
            None,
            self._sniffer.content,
        )
        return p.SEEN, fields, read, facts, None

    def _inspect(self, fd: int, opened: os.stat_result) -> bool:
        self._fd, self._opened, self._xattrs = fd, opened, xattrs_digest(fd)
        self._being_written = bool(self._flags & p.PROBE) and _is_open_for_writing(fd, opened, self._flags)
        is_bounded = self._limit is not None or opened.st_size <= self._max_hash
        return is_bounded and (bool(self._flags & p.OVERDUE) or not self._being_written)

    def _progress(self, chunk: bytes) -> None:
        self._sniffer.feed(chunk)
        if self._channel.cancelled:
            raise OSError(errno.ECANCELED, "Stopped before its end")
        if self._channel.ping():
            now = os.fstat(self._fd)
            if now.st_nlink == 0:
                raise OSError(errno.ENOENT, "Removed while being read")
            if now.st_ctime_ns != self._opened.st_ctime_ns and not self._flags & p.OVERDUE:
                raise OSError(errno.EBUSY, "Changed while being read")

    def _look_at_other(self, parent: int, path: str, found: os.stat_result) -> Result:
        """FIFOs, sockets and devices are never opened."""
        try:
            if stat.S_ISLNK(found.st_mode):
                target = os.readlink(path.rpartition("/")[2], dir_fd=parent)
                facts = ("outside-root",) if self._leads_outside(path, target) else ()
                return p.SEEN, entry_fields(found, link_target=target), None, facts, None
            if not stat.S_ISDIR(found.st_mode):
                return p.SEEN, entry_fields(found), None, (), None
            fd = open_subfolder(parent, path)
            try:
                is_empty(fd)
                return p.SEEN, entry_fields(os.fstat(fd), xattrs=xattrs_digest(fd)), None, (), None
            finally:
                os.close(fd)
        except OSError as error:
            if error.errno in _REPLACED:
                return p.UNSETTLED, None, None, (), None
            return p.SEEN, entry_fields(found, unreadable=True), None, (), describe(error)

    def _leads_outside(self, path: str, target: str) -> bool:
        try:
            real = os.path.realpath(os.path.join(os.path.dirname(path), target))
        except (OSError, RecursionError):
            return True
        # The volume is resolved afresh, since a root that is a link may have been pointed elsewhere.
        roots = (*self._real_roots, os.path.realpath(self._folders.volume))
        return not any(is_within(real, root) for root in roots)


def _is_open_for_writing(fd: int, opened: os.stat_result, flags: int) -> bool:
    """Linux refuses a read lease exactly while a file is open for writing. One that is granted is returned
    at once. Asking takes the file's owner or CAP_LEASE; without either, the hints have to do."""
    try:
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return True
    except (OSError, AttributeError):
        just_created = opened.st_size == 0 and opened.st_nlink == 1
        return bool(flags & p.ASSUME_OPEN or (flags & p.ASSUME_OPEN_IF_EMPTY and just_created))
    return False
