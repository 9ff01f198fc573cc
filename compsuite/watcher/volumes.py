"""Roots and the mounts below them: which folder is expected at each, and whether it is still there."""

import errno
import os
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from compsuite.config.model import Watch
from compsuite.config.placement import real_root
from compsuite.paths.patterns import Patterns
from compsuite.paths.tree import is_within, nearest
from compsuite.records.record import new_record
from compsuite.state.state import State
from compsuite.watcher.mounts import is_remote, mounts_of, read_mounts
from compsuite.watcher.output import Output
from compsuite.watcher.worker.protocol import FAILED, OTHER

# A volume is lost at this many strikes in quick succession: two hangs, or five dead workers.
MAX_STRIKES = 5
STRIKES_PER_HANG = 3
STRIKE_MEMORY_SECONDS = 60


class Volumes:
    def __init__(self, state: State, out: Output, on_change: Callable[[str], None]) -> None:
        """`on_change` hears of a volume that was lost, or that now shows another folder."""
        self.source = "startup"
        self.stopped = False
        self.roots: list[str] = []
        self.real_roots: list[str] = []
        self.ignore = Patterns([], [])
        self._state = state
        self._out = out
        self._on_change = on_change
        self._mounts: dict[str, dict[str, tuple[str, str]]] = {}
        self._strikes: dict[str, tuple[int, float]] = {}
        self.of = lru_cache(maxsize=4096)(self._find)

    def configure(self, watch: Watch) -> None:
        self.roots, self.real_roots = watch.roots, [real_root(root) for root in watch.roots]
        self.ignore = Patterns(watch.ignore, watch.roots)
        self._mounts = {}
        self.refresh_mounts()

    def _find(self, folder: str) -> tuple[str, str] | None:
        """The root and the volume that hold what is in `folder`; None outside the roots."""
        root = nearest(folder, self.roots)
        if root is None:
            return None
        return root, nearest(folder, self.mounts_below(root)) or root

    def mounts_below(self, root: str) -> list[str]:
        """Those that are there now, and those that were."""
        return [*self._mounts[root], *self._state.coverage.volume_paths()]

    def is_reachable(self, folder: str) -> bool:
        place = self.of(folder)
        return place is not None and not self._state.coverage.is_lost(place[1])

    def is_remote(self, root: str) -> bool:
        mounts = self._mounts[root].items()
        return any(
            is_remote(kind) for path, (_, kind) in mounts if path == root or not self.ignore.match(path, True)
        )

    def refresh_mounts(self) -> list[str]:
        """Returns the roots whose mounts have changed."""
        table, before = read_mounts(), self._mounts
        self._mounts = {
            r: mounts_of(r, real, table) for r, real in zip(self.roots, self.real_roots, strict=True)
        }
        if self._mounts != before:
            self.of.cache_clear()
        return [root for root in before if before[root] != self._mounts[root]]

    def request(self, kind: int, root: str, volume: str, *arguments: Any) -> tuple[Any, ...]:
        return kind, root, volume, self._state.coverage.identity(volume), arguments

    def judge(self, volume: str, tag: int, payload: Any, started: float, now: float) -> bool:
        """Take a job's bad news, and say whether the job is worth another try."""
        if self.stopped or nearest(volume, self.roots) is None:
            return False
        if tag == OTHER:
            return self._judge_other(volume, *payload)
        if tag == FAILED:
            why, hung = payload
            return self._strike(volume, why, hung, started, now)
        number, text = payload
        if number == errno.ENOENT and volume not in self.roots and not self._state.index.holds_below(volume):
            self.restore(volume)
            self._set_identity(volume, None)
        else:
            self.lose(volume, f"it cannot be opened: {text}")
        return False

    def lose(self, volume: str, why: str) -> None:
        if not self._state.coverage.is_lost(volume):
            if self._state.coverage.identity(volume) is None and volume not in self.roots:
                # Remembered as a volume, so that it is restored when the mount is taken away again.
                self._set_identity(volume, (0, 0))
            self._out.system_event(
                "root-lost", volume, f"{why}; its files are kept as last recorded", self.source
            )
            self._on_change(volume)

    def restore(self, volume: str) -> None:
        if self._state.coverage.is_lost(volume):
            self._out.system_event("root-restored", volume, "it can be listed again", self.source)

    def _judge_other(self, volume: str, device: int, inode: int, is_empty: bool) -> bool:
        known = self._state.coverage.identity(volume)
        # A device number alone may change at a reboot, so with nothing at stake it is no loss.
        if is_empty and (self._state.index.holds_below(volume) or (known and known[1] not in (0, inode))):
            self.lose(volume, "another, empty folder is in its place, as when a mount is dropped")
            return False
        if known != (device, inode):
            if known is not None and volume in self.roots and not self._resolve_again(volume):
                self.lose(volume, "it now leads to the log folder, or to a folder above or in it")
                return False
            self._set_identity(volume, (device, inode))
            if known is not None:
                self._on_change(volume)
        return True

    def _resolve_again(self, root: str) -> bool:
        """A root that is a link may have been pointed elsewhere. Returns whether it may be watched there."""
        assert self._state.config is not None
        real, logs = real_root(root), os.path.realpath(self._state.config["logs"]["dir"])
        if is_within(real, logs) or is_within(logs, real):
            return False
        self.real_roots[self.roots.index(root)] = real
        return True

    def _strike(self, volume: str, why: str, hung: bool, started: float, now: float) -> bool:
        count, last = self._strikes.get(volume, (0, -1.0))
        # Jobs that were running together fail together, and that is one failure.
        if started > last:
            count = (count if now - last < STRIKE_MEMORY_SECONDS else 0) + (STRIKES_PER_HANG if hung else 1)
            self._strikes[volume] = count, now
        if count >= MAX_STRIKES:
            self.lose(volume, f"it cannot be read: {why}")
        return count < MAX_STRIKES

    def _set_identity(self, volume: str, identity: tuple[int, int] | None) -> None:
        device, inode = map(str, identity) if identity else (None, None)
        self._out.record(new_record("SCAN", volume, "volume") | {"device": device, "inode": inode})
        self.of.cache_clear()
