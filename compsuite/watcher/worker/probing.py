"""Looking at dirty paths: a stat, and for a changed file the one read that hashes it."""

import contextlib
import errno
import fcntl
import os
import stat
import time
from functools import cached_property
from typing import Any, NamedTuple

from compsuite.errors import describe
from compsuite.paths.tree import is_within, parent_of
from compsuite.provenance import read_file
from compsuite.records.entry import NO_XATTRS, UNTRUSTED_CTIME, entry_fields, signature_of, stat_fields
from compsuite.records.times import SECOND_NS
from compsuite.watcher.worker import protocol as p
from compsuite.watcher.worker.channel import Channel
from compsuite.watcher.worker.folders import GONE, Folders, is_empty, open_subfolder, xattrs_digest
from compsuite.watcher.worker.names import Names, resolve_link
from compsuite.watcher.worker.sniffing import HEAD_BYTES, Sniffer

# A write in the same tick as the last one leaves the stat as it was. Whole seconds mean a coarse clock.
FINE_TICK_NS = 30_000_000
COARSE_TICK_NS = 3_000_000_000
# Failures that are usual when a file is removed or replaced during the look, here or by another host.
_REPLACED = (*GONE, errno.EINVAL, errno.ENXIO, errno.ESTALE)
_SHORTAGES = (errno.EINTR, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
# A file server holds a lease or a lock on the file. The failed open has asked it to give a lease up.
HELD = (errno.EAGAIN, errno.EBUSY)

Result = tuple[int, Any, tuple[Any, ...] | None, tuple[str, ...], str | None]
_CHANGED = "Changed while being read"
_ABSENT: Result = p.ABSENT, None, None, (), None


class Settings(NamedTuple):
    """What holds for all the looks of one job."""

    max_read: int
    max_hash: int
    fresh_seconds: float
    """How recent a write must be for ASSUME_OPEN_IF_FRESH."""
    is_remote: bool
    file_mask: int | None
    """The inotify mask with which to watch a file that has several names. None: add no watch."""
    roots: list[str]
    """As written, and with their links resolved."""
    avoided: list[str]
    """The mounts that may not answer."""
    secrets: list[str]


def look_at_paths(channel: Channel, folders: Folders, items: list[Any], settings: tuple[Any, ...]) -> None:
    """Look at the first items `(path, known signatures, expected signature, flags, old sizes)`.

    It sends a result for each; by path, the watch and the link count of each file that has several names;
    and the paths whose folders ignore letter case.
    """
    looker = _Looker(channel, folders, Settings(*settings))
    results: list[Result] = []
    for item in items:
        results.append(looker.look(*item))
        if channel.time_is_up():
            break
    channel.send(p.DONE, (results, looker.shared, looker.caseless))


class _Looker:
    def __init__(self, channel: Channel, folders: Folders, settings: Settings) -> None:
        self.shared: dict[str, tuple[int | None, int]] = {}
        self.caseless: set[str] = set()
        self._channel = channel
        self._folders = folders
        self._names = Names(channel, folders)
        self._settings = settings
        self._max_read, self._max_hash = settings.max_read, settings.max_hash
        # Of the path being looked at.
        self._flags = 0
        self._fd = -1
        self._opened = os.stat_result((0,) * 10)
        self._xattrs = NO_XATTRS
        self._being_written = self._is_guess = False
        self._limit: int | None = None
        self._sniffer = Sniffer()

    def look(
        self, path: str, known: tuple[bytes, ...], expected: bytes | None, flags: int, sizes: tuple[int, ...]
    ) -> Result:
        folder, _, name = path.rpartition("/")
        self._flags = flags
        if path == self._folders.volume:
            return _folder_result(self._folders.top)
        try:
            parent = self._folders.open(folder)
        except OSError as error:
            if error.errno in GONE:
                return _ABSENT
            return self._retry(path, error.errno) or (p.HIDDEN, None, None, (), None)
        try:
            found = os.lstat(name, dir_fd=parent)
            if flags & (p.HINTED | p.LEFT):
                if not self._is_really_there(path):
                    return _ABSENT
                parent = self._folders.open(folder)
            if (found.st_nlink > 1 or flags & p.MOUNTED) and not stat.S_ISDIR(found.st_mode):
                # Watched first and looked at second: whatever the look misses makes an event.
                self.shared[path] = self._watch(parent, name), found.st_nlink
                found = os.lstat(name, dir_fd=parent)
        except OSError as error:
            if error.errno in GONE:
                return _ABSENT
            return self._retry(path, error.errno) or (p.SEEN, None, None, (), describe(error))
        if not stat.S_ISREG(found.st_mode):
            return self._look_at_other(parent, path, found)
        signature = signature_of(found)
        if signature in known and not flags & p.FORCE:
            return p.SAME, signature, None, (), None
        if expected is not None and signature != expected and not flags & p.OVERDUE:
            return p.UNSETTLED, signature, None, (), None
        self._limit = HEAD_BYTES if found.st_size > self._max_hash or flags & p.PEEK else None
        if self._limit is None and found.st_size > self._max_read:
            return p.LARGE, found.st_size, None, (), None
        return self._read(parent, path, found, expected not in (None, signature), sizes)

    def _is_really_there(self, path: str) -> bool:
        if caseless := self._names.ignores_case(path):
            self.caseless.add(path)
        if caseless or self._flags & p.LEFT:
            # A listing that the job made earlier may be older than the name.
            return self._names.is_listed(path) or self._names.is_listed(path, afresh=not caseless)
        return True

    def _watch(self, parent: int, name: str, also: int = 0) -> int | None:
        """Watch the file itself: a write through another of its names gives no event in this folder."""
        if self._settings.file_mask is None:
            return None
        fd = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
        try:
            return self._channel.add_watch(fd, self._settings.file_mask | also)
        finally:
            os.close(fd)

    def _watch_opens(self, parent: int, path: str, found: os.stat_result) -> None:
        """They tell a writer that goes on from one that comes later."""
        with contextlib.suppress(OSError):
            watch = self._watch(parent, path.rpartition("/")[2], p.IN_OPEN | p.IN_CLOSE_NOWRITE)
            if watch is not None and watch > 0:
                self.shared[path] = watch, found.st_nlink

    def _retry(self, path: str, number: int | None, read: tuple[Any, ...] | None = None) -> Result | None:
        """The result of a failure that may pass, or that only shows that the path is gone."""
        if number in _REPLACED and not self._names.is_listed(path, afresh=True):
            return p.ABSENT, None, read, (), None
        if number in (*_REPLACED, *_SHORTAGES, *HELD) and not self._flags & p.LAST_TRY:
            return p.RETRY, number, read, (), None
        return None

    def _read(
        self, parent: int, path: str, found: os.stat_result, restless: bool, sizes: tuple[int, ...]
    ) -> Result:
        started, name = time.time_ns(), path.rpartition("/")[2]
        self._sniffer.reset()
        reading = read_file(
            name, self._progress, limit=self._limit, dir_fd=parent, inspect=self._inspect, marks=sizes
        )
        read: tuple[Any, ...] = reading[:3]
        overdue = self._flags & p.OVERDUE
        if reading.errno == errno.ECANCELED:
            return p.LATER, None, read, (), None
        if reading.error == _CHANGED:
            return p.UNSETTLED, None, read, (), None
        if reading.after is None:
            unreadable = p.SEEN, entry_fields(found, unreadable=True), read, (), reading.error
            return self._retry(path, reading.errno, read) or unreadable
        if self._being_written and not (overdue or self._is_guess):
            return p.OPEN, None, read, (), None
        changed = stat_fields(reading.after) != stat_fields(found)
        if changed and not overdue:
            return p.UNSETTLED, signature_of(reading.after), read, (), None

        opened = self._opened
        mode, size, mtime_ns, ctime_ns, inode = stat_fields(opened)
        is_open = self._being_written and not self._is_guess
        facts: tuple[str, ...] = ("growing",) if changed or restless or is_open else ()
        if self._flags & p.PEEK:
            sha256 = None
        elif opened.st_size > self._max_hash:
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
            False,
        )
        if self._being_written and not overdue:
            self._watch_opens(parent, path, found)
            return p.OPEN, fields, read, facts, None
        return p.SEEN, fields, read, facts, None

    def _inspect(self, fd: int, opened: os.stat_result) -> bool:
        has_other_names = opened.st_nlink > 1 or self._flags & p.MOUNTED
        if has_other_names and (opened.st_dev, opened.st_ino) in self._secret_inodes:
            raise OSError(errno.EPERM, "It is the key or a sink's secret, under another name")
        self._fd, self._opened, self._xattrs = fd, opened, xattrs_digest(fd)
        self._being_written = self._is_guess = False
        if self._flags & p.PROBE:
            self._probe(fd, opened)
        is_bounded = self._limit is not None or opened.st_size <= self._max_hash
        return is_bounded and (bool(self._flags & p.OVERDUE) or self._is_guess or not self._being_written)

    @cached_property
    def _secret_inodes(self) -> set[tuple[int, int]]:
        inodes = set()
        for path in self._settings.secrets:
            if not any(is_within(path, mount) for mount in self._other_doubtful_mounts):
                with contextlib.suppress(OSError):
                    found = os.stat(path)
                    inodes.add((found.st_dev, found.st_ino))
        return inodes

    @cached_property
    def _other_doubtful_mounts(self) -> list[str]:
        return [mount for mount in self._settings.avoided if not is_within(self._real_volume, mount)]

    def _probe(self, fd: int, opened: os.stat_result) -> None:
        """Find out whether the file is open for writing. Where the kernel will not say, the hints decide."""
        flags, answer = self._flags, None if self._settings.is_remote else _is_open_for_writing(fd)
        just_created = opened.st_size == 0 and opened.st_nlink == 1
        if answer is not None:
            self._being_written = answer
        elif flags & p.ASSUME_OPEN or (flags & p.ASSUME_OPEN_IF_EMPTY and just_created):
            self._being_written = True
        elif flags & p.ASSUME_OPEN_IF_FRESH:
            # A program that sets the mtime, as tar and rsync do, has finished. So has one that renames.
            age = (time.time_ns() - opened.st_mtime_ns) / SECOND_NS
            was_last_written = opened.st_mtime_ns == opened.st_ctime_ns
            self._being_written = self._is_guess = was_last_written and age < self._settings.fresh_seconds

    def _progress(self, chunk: bytes) -> None:
        self._sniffer.feed(chunk)
        if self._channel.cancelled:
            raise OSError(errno.ECANCELED, "Stopped before its end")
        if self._channel.ping():
            now = os.fstat(self._fd)
            if now.st_nlink == 0:
                raise OSError(errno.ENOENT, "Removed while being read")
            if now.st_ctime_ns != self._opened.st_ctime_ns and not self._flags & p.OVERDUE:
                raise OSError(errno.EBUSY, _CHANGED)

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
                return _folder_result(fd)
            finally:
                os.close(fd)
        except OSError as error:
            unreadable = p.SEEN, entry_fields(found, unreadable=True), None, (), describe(error)
            return self._retry(path, error.errno) or unreadable

    @cached_property
    def _real_volume(self) -> str:
        """Resolved afresh for each job, since a root that is a link may have been pointed elsewhere."""
        return os.path.realpath(self._folders.volume)

    def _leads_outside(self, path: str, target: str) -> bool:
        folder = self._real_volume + parent_of(path)[len(self._folders.volume) :]
        real = resolve_link(folder, target, self._other_doubtful_mounts)
        return not any(is_within(real, root) for root in (*self._settings.roots, self._real_volume))


def _folder_result(fd: int) -> Result:
    return p.SEEN, entry_fields(os.fstat(fd), xattrs=xattrs_digest(fd)), None, (), None


def _is_open_for_writing(fd: int) -> bool | None:
    """Linux refuses a read lease exactly while a local file is open for writing. One that is granted is
    returned at once. Asking takes the file's owner or CAP_LEASE; without either the answer is None."""
    try:
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return True
    except (OSError, AttributeError):
        return None
    return False
