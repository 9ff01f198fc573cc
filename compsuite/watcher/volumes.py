"""Volumes: the roots and the mounts below them. Which folder is expected at each, and whether it is lost."""

import errno
import itertools
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from compsuite.config.model import Watch
from compsuite.config.placement import OwnFiles, real_root, sink_secrets
from compsuite.paths.patterns import Patterns
from compsuite.paths.tree import is_within, nearest, parent_of
from compsuite.records.entry import is_folder
from compsuite.state.coverage import VolumeIdentity, volume_record
from compsuite.state.state import State
from compsuite.watcher.context import Output
from compsuite.watcher.identity import ACCEPTED, COVERED, NEEDS_SAMPLE, identity_of, why_lost
from compsuite.watcher.mounts import Mount, MountTable
from compsuite.watcher.pool import Lane
from compsuite.watcher.worker.protocol import FAILED, OTHER
from compsuite.watcher.worker.volume import Found, Token

# A volume is lost at this many strikes in quick succession: two hangs, or five dead workers.
MAX_STRIKES = 5
STRIKES_PER_HANG = 3
STRIKE_MEMORY_SECONDS = 60
SAMPLE_NAMES = 64
MOUNTS_FRESH_SECONDS = 1


class Volumes:
    def __init__(self, state: State, out: Output, on_change: Callable[[str], None]) -> None:
        """`on_change` hears of a volume that was lost, or that now shows another folder."""
        self.source = "startup"
        self.stopped = False
        self.roots: list[str] = []
        self.real_roots: list[str] = []
        self.ignore = Patterns([], [])
        self.remounts = 0
        """How often the mounts of a root have changed."""
        self._state = state
        self._out = out
        self._on_change = on_change
        self._table = MountTable()
        self._table_read_at = 0.0
        self._mounts: dict[str, dict[str, Mount]] = {}
        self._root_of: dict[str, str] = {}
        """By volume: those that are there now, and those that were."""
        self._remounted: set[str] = set()
        self._tokens: dict[str, Token] = {}
        """Of the volumes that were found to be right since their mounts last changed."""
        self._samples: dict[str, list[str]] = {}
        self._strikes: dict[str, tuple[int, float]] = {}
        self.of = lru_cache(maxsize=4096)(self._find)

    def configure(self, watch: Watch) -> None:
        self.roots, self.real_roots = watch.roots, [real_root(root) for root in watch.roots]
        self.ignore = Patterns(watch.ignore, watch.roots)
        self._mounts, self._tokens, self._samples = {}, {}, {}
        self._table.refresh()
        self._map_mounts()

    def close(self) -> None:
        self._table.close()

    def _find(self, folder: str) -> tuple[str, str] | None:
        """The root and the volume that hold what is in `folder`; None outside the roots."""
        while folder and folder not in self._root_of:
            folder = parent_of(folder)
        return (self._root_of[folder], folder) if folder else None

    def place_of(self, folder: str, path: str) -> tuple[str, str] | None:
        """The root and the volume of a path in `folder`. A volume's top folder belongs to that volume."""
        return self.of(path if self.is_volume(path) else folder)

    def mounts_below(self, root: str) -> list[str]:
        """Those that are there now, and those that were."""
        return [volume for volume, its_root in self._root_of.items() if its_root == root]

    def is_root(self, path: str) -> bool:
        return path in self._mounts

    def is_volume(self, path: str) -> bool:
        return path in self._root_of and self._is_recorded(path)

    def is_mount_point(self, root: str, path: str) -> bool:
        return path in self._mounts.get(root, ()) and path != root

    def is_reachable(self, folder: str) -> bool:
        place = self.of(folder)
        return place is not None and not self._state.coverage.is_lost(place[1])

    def holds_lost(self, folder: str) -> bool:
        """Whether a lost volume lies at or below the folder."""
        coverage = self._state.coverage
        return bool(coverage.lost) and any(
            is_within(it, folder) for it in self._root_of if coverage.is_lost(it)
        )

    def is_remote(self, root: str) -> bool:
        mounts = self._mounts[root].items()
        return any(it.is_remote for path, it in mounts if path == root or not self.ignore.match(path, True))

    def device_of(self, folder: str) -> int | None:
        place = self.of(folder)
        token = place and self._tokens.get(place[1])
        return token[0] if token else None

    def lane(self, work: str, root: str, volume: str) -> Lane:
        mount = self._mounts.get(root, {}).get(volume)
        return Lane(work, root, volume, bool(mount and mount.is_remote) or not self.is_reachable(volume))

    def doubtful_mounts(self) -> list[str]:
        """The mount points, anywhere on the host, at which a stat may hang."""
        return [point for point, mount in self._table.mounts.items() if mount.is_remote and point != "/"]

    def secrets(self) -> list[str]:
        """The files that must not be read, under whatever name they turn up in a root."""
        config = self._state.config
        return [config["seal"]["key"], *sink_secrets(config)] if config else []

    def take_remounted(self) -> set[str]:
        """The roots whose mounts have changed since the last call."""
        remounted, self._remounted = self._remounted, set()
        return remounted & set(self.roots) if remounted else remounted

    def follow_mounts(self) -> None:
        """Call it at each step, before any result is taken. Linux tells of each mount and unmount at once,
        but not of a rename above a mount point."""
        if self._table.is_signalled or abs(time.monotonic() - self._table_read_at) > MOUNTS_FRESH_SECONDS:
            self._refresh_mounts()

    def target(self, root: str, volume: str) -> tuple[Any, ...]:
        """The part of a worker's request that says where the job lies, and what must be there."""
        return root, volume, self._tokens.get(volume), self._samples.get(volume, [])

    def judge(self, volume: str, tag: int, payload: Any, started: float, now: float) -> bool:
        """Take a job's bad news, and say whether the job is worth another try."""
        if self.stopped or self.of(volume) is None:
            return False
        if tag == FAILED:
            why, hung = payload
            return self._strike(volume, why, hung, started, now)
        self._refresh_mounts()
        if volume not in self._root_of:
            return True
        if tag == OTHER:
            return self._judge_other(volume, Found(*payload))
        number, text = payload
        is_gone = number in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP) and volume not in self.roots
        if is_gone and volume not in self._mounts[self._root_of[volume]] and not self._has_files(volume):
            self._forget(volume)
            return True
        self.lose(volume, f"it cannot be opened: {text}")
        return False

    def lose(self, volume: str, why: str) -> None:
        if not self._state.coverage.is_lost(volume):
            if not self._is_recorded(volume) and volume not in self.roots:
                self._record(volume, COVERED)
            self._out.system_event(
                "root-lost", volume, f"{why}; its files are kept as last recorded", self.source
            )
            self._on_change(volume)

    def restore(self, volume: str, why: str = "it can be listed again") -> None:
        if self._state.coverage.is_lost(volume):
            self._out.system_event("root-restored", volume, why, self.source)

    def accept(self, volume: str, found: Found | None, why: str) -> None:
        """Take what is at a lost volume's path for the real thing, whatever it holds. None: nothing is."""
        self._refresh_mounts()
        self._take(volume, found)
        self.restore(volume, why)
        self._on_change(volume)

    def misplacement(self, volume: str, found: Found) -> str | None:
        """Why a start would refuse a root in the place that this volume leads to now."""
        assert self._state.config is not None
        if problem := OwnFiles(self._state.config).conflict(found.real_path, found.token[:2]):
            return problem
        for other, real in zip(self.roots, self.real_roots, strict=True) if volume in self.roots else ():
            nests = is_within(real, found.real_path) or is_within(found.real_path, real)
            if nests and other != volume and self.is_reachable(other):
                return f"it now leads into or above the root {other}"
        return None

    def _judge_other(self, volume: str, found: Found) -> bool:
        if self._tokens.get(volume) == found.token:
            return True
        self._tokens.pop(volume, None)
        known, verdict = self._state.coverage.identity(volume), self._verdict(volume, found)
        if verdict == NEEDS_SAMPLE:
            self._samples[volume] = self._sample(volume)
        elif verdict == ACCEPTED:
            self._take(volume, found)
            if known is not None and known[:2] != found.token[:2]:
                self._on_change(volume)
        else:
            self.lose(volume, verdict)
            return False
        return True

    def _verdict(self, volume: str, found: Found) -> str:
        known, is_root = self._state.coverage.identity(volume), volume in self.roots
        if problem := self.misplacement(volume, found):
            return problem
        if known is None and is_root:
            return ACCEPTED
        now = identity_of(found, self._table.holder(found.real_path))
        if not is_root and now.mount_point != found.real_path:
            if known in (None, COVERED):
                return ACCEPTED
            if known and not known.filesystem and known[:2] != now[:2]:
                return "nothing is mounted there any more"
        return why_lost(volume, known or COVERED, found, self._has_files(volume), self._table)

    def _take(self, volume: str, found: Found | None) -> None:
        self._samples.pop(volume, None)
        now = found and identity_of(found, self._table.holder(found.real_path))
        if found is None or now is None or (volume not in self.roots and now.mount_point != now.real_path):
            self._forget(volume)
            return
        if volume in self.roots and self.real_roots[at := self.roots.index(volume)] != found.real_path:
            self.real_roots[at] = found.real_path
            self._map_mounts()
        if now != self._state.coverage.identity(volume):
            self._record(volume, now)
        self._tokens[volume] = found.token

    def _forget(self, volume: str) -> None:
        """It is a plain folder from now on, or nothing."""
        if self._is_recorded(volume):
            self._record(volume, None)
        self._tokens.pop(volume, None)
        self._mounts[self._root_of[volume]].pop(volume, None)
        self._map_volumes()

    def _is_recorded(self, volume: str) -> bool:
        return self._state.coverage.identity(volume) is not None

    def _has_files(self, volume: str) -> bool:
        return self._state.index.holds_below(volume)

    def _sample(self, volume: str) -> list[str]:
        """Recorded names from all over the volume: its files, or its folders if it has no file."""
        below = [(path, is_folder(packed)) for path, packed in self._state.index.below(volume)]
        paths = [path for path, is_dir in below if not is_dir] or [path for path, _ in below]
        return list(itertools.islice(paths, 0, None, -(-len(paths) // SAMPLE_NAMES)))

    def _refresh_mounts(self) -> None:
        self._table_read_at = time.monotonic()
        if self._table.refresh():
            self._map_mounts()

    def _map_mounts(self) -> None:
        before = self._mounts
        pairs = zip(self.roots, self.real_roots, strict=True)
        self._mounts = {root: self._table.of_root(root, real) for root, real in pairs}
        places = {_key(it): path for root in self.roots for path, it in self._mounts[root].items()}
        for root in [root for root in before if before[root] != self._mounts[root]]:
            self.remounts += 1
            self._remounted.add(root)
            self._tokens = {it: token for it, token in self._tokens.items() if not is_within(it, root)}
            for path, mount in before[root].items():
                # It has moved with a folder above it, and its files are found under their new names.
                has_moved = path not in self._mounts[root] and places.get(_key(mount), path) != path
                if has_moved and self._is_recorded(path):
                    self._record(path, None)
        self._map_volumes()

    def _map_volumes(self) -> None:
        recorded = ((path, nearest(path, self.roots)) for path in self._state.coverage.volume_paths())
        self._root_of = {path: root for path, root in recorded if root}
        self._root_of |= {path: root for root in self.roots for path in (root, *self._mounts[root])}
        self.of.cache_clear()

    def _strike(self, volume: str, why: str, hung: bool, started: float, now: float) -> bool:
        count, last = self._strikes.get(volume, (0, -1.0))
        # Jobs that were running together fail together, and that is one failure.
        if started > last:
            count = (count if now - last < STRIKE_MEMORY_SECONDS else 0) + (STRIKES_PER_HANG if hung else 1)
            self._strikes[volume] = count, now
        if count >= MAX_STRIKES:
            self.lose(volume, f"it cannot be read: {why}")
        return count < MAX_STRIKES

    def _record(self, volume: str, identity: VolumeIdentity | None) -> None:
        if identity is None:
            self.restore(volume, "it is no longer a mount of its own")
        self._out.record(volume_record(volume, identity))


def _key(mount: Mount) -> Mount:
    """What stays the same when a mount moves."""
    return mount._replace(point="", depth=0)
