"""Lets the temporary files of a package upgrade wait, so that each replaced file is one event.

A package manager unpacks `ls` as `ls.dpkg-new` or `ls;6763f0a1`, and renames it when the whole package is
there. Recorded at once, that file would be a new program, and then `ls` a changed one. No name is trusted: a
file that is still there after the wait is recorded like any other.
"""

import errno
import os
import re

from compsuite.watcher.context import WatcherContext
from compsuite.watcher.pending_path import PendingPath

MIN_WAIT_SECONDS = 5
MAX_WAIT_SECONDS = 900
RECHECK_SECONDS = 0.25

_WITH_SUFFIX = re.compile(r"(?s)(.+)[.;][^.;/]+")


class UpgradeWait:
    """Decides which pending paths wait. It is off unless `watch.package_lock` is set."""

    def __init__(self, context: WatcherContext) -> None:
        self._index = context.state.index
        self._settings = context.settings
        self._clock = context.clock
        self._is_locked, self._next_check = False, 0.0

    def holds_back(self, pending: PendingPath) -> bool:
        """Whether the path is new, is named after a recorded file beside it, and may yet replace that."""
        if not self._settings.package_lock or pending.is_gone or pending.source == "startup":
            return False
        named_after = _WITH_SUFFIX.fullmatch(pending.path)
        if not named_after or self._index.get(pending.path) or pending.origin is not None:
            return False
        original, waited = self._index.entry(named_after[1]), self._clock.now - pending.waiting_since
        if original is None or original.type == "dir":
            return False
        return waited < MIN_WAIT_SECONDS or (waited < MAX_WAIT_SECONDS and self._is_upgrading())

    def _is_upgrading(self) -> bool:
        if self._clock.now >= self._next_check:
            self._is_locked = _is_locked(self._settings.package_lock)
            self._next_check = self._clock.now + RECHECK_SECONDS
        return self._is_locked


def _is_locked(path: str) -> bool:
    """Whether a process holds a write lock on the file. Asking takes no lock, so it hinders nobody."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        os.lockf(fd, os.F_TEST, 0)
    except OSError as error:
        return error.errno in (errno.EACCES, errno.EAGAIN)
    finally:
        os.close(fd)
    return False
