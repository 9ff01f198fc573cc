"""When each root is walked, whether it has events, and the record of its passes."""

import errno
import math
import os
from collections import Counter
from collections.abc import Callable

from compsuite.config.model import Watch
from compsuite.paths.tree import is_within, nearest
from compsuite.records.entry import is_folder
from compsuite.records.record import new_record
from compsuite.state.state import State
from compsuite.watcher.context import Output
from compsuite.watcher.file_watches import SharedFiles
from compsuite.watcher.hint_source import Source
from compsuite.watcher.listings import Listings
from compsuite.watcher.pending_queue import MAX_DIRTY_PATHS, Pending
from compsuite.watcher.pool import Pool
from compsuite.watcher.reconciler import Reconciler
from compsuite.watcher.scan_intake import Sightings
from compsuite.watcher.volumes import Volumes
from compsuite.watcher.walk import Walk

STRETCH = 4
MAX_BACKLOG_PATHS = 8192
# A pass keeps its findings to its end, to pair moves. Past this many, it hands them in as they come.
MAX_HELD_FINDINGS = MAX_DIRTY_PATHS * 3 // 4
# A pass that is done waits for the others, for moves between roots; but not for one this long silent.
STRAGGLER_SECONDS = 1.0


class Scanner:
    def __init__(
        self,
        state: State,
        out: Output,
        pending: Pending,
        volumes: Volumes,
        pool: Pool,
        reconciler: Reconciler,
        shared: SharedFiles,
    ) -> None:
        self.listings = Listings(
            pool, volumes, state.index, pending, Source(), self._is_paused, self.refuse_events
        )
        self.sightings = Sightings(pending, state.index, volumes, reconciler.unlistable)
        self.wants_events: Callable[[str], bool] = lambda root: False
        self.hash_all = False
        self.repeats = True
        self.held_back = False
        self.stopped = False
        self.first_passes: dict[str, Walk] = {}
        self._state = state
        self._out = out
        self._pending = pending
        self._volumes = volumes
        self._reconciler = reconciler
        self._shared = shared
        self._watch = Watch.model_construct()
        self._passes: dict[str, Walk] = {}
        self._explorers: dict[str, Walk] = {}
        self._resolving: list[Walk] = []
        self._requested: set[str] = set()
        self._refused: set[str] = set()
        """Roots that are polled because they could not be watched."""
        self._losing_events = False
        self._next_pass = {True: math.inf, False: math.inf}
        """By whether the roots can rely on events."""
        self._earliest_rescan = 0.0
        self._quiet_passes: Counter[str] = Counter()

    def configure(self, watch: Watch) -> None:
        self._watch = watch
        self.sightings.poll_seconds = watch.poll_seconds
        self._refused.clear()
        self._shared.reset_limit()
        self._requested = set(watch.roots)
        for walks in (self._passes, self._explorers):
            for root in walks.keys() - watch.roots:
                del walks[root]
        for walk in (*self._passes.values(), *self._resolving):
            walk.is_spoiled = True

    @property
    def is_listing(self) -> bool:
        walks = (*self._passes.values(), *self._explorers.values())
        return any(walk.is_listing and self._volumes.is_reachable(walk.root) for walk in walks)

    @property
    def first_pass_is_over(self) -> bool:
        under_way = (*self._passes.values(), *self._resolving)
        return bool(self.first_passes) and not any(walk.source == "startup" for walk in under_way)

    @property
    def next_due(self) -> float:
        return 0.0 if self._requested - self._passes.keys() else min(self._next_pass.values())

    def has_events(self, root: str) -> bool:
        return self.wants_events(root) and root not in self._refused and self._volumes.is_reachable(root)

    def request_pass(self, root: str) -> None:
        self._requested.add(root)

    def scan_soon(self) -> None:
        """Scan the roots that have events as soon as polling them would."""
        due = max(self._earliest_rescan, self._pending.now)
        self._next_pass = {with_events: min(at, due) for with_events, at in self._next_pass.items()}

    def explore(self, folder: str) -> None:
        root = nearest(folder, self._volumes.roots)
        if root == folder:
            self.request_pass(root)
        elif root is not None:
            if root not in self._explorers:
                self._explorers[root] = self._new_walk(root, "event")
            self._explorers[root].has_events = self.has_events(root)
            self._explorers[root].add(folder)

    def events_lost(self, near: str, why: str) -> None:
        roots = self._volumes.roots
        if not self._losing_events:
            reason = f"{why}; the roots are scanned again, but transient files may have been missed"
            self._out.system_event("events-lost", nearest(near, roots) or roots[0], reason, "event")
        self._losing_events = True
        for root in set(roots) - self._requested:
            # Renames of folders may be among the lost, so no watch can be trusted to have its name.
            self.listings.source.forget(root)
            self.request_pass(root)

    def refuse_events(self, root: str, number: int) -> None:
        if root in self._refused:
            return
        self._refused.add(root)
        self.listings.source.forget(root)
        for walks in (self._passes, self._explorers):
            if root in walks:
                walks[root].has_events = False
        self._next_pass[False] = min(self._next_pass[False], self._pending.now + self._watch.poll_seconds)
        if root not in self._state.coverage.at_watch_limit:
            limit = "max_user_instances" if number == errno.EMFILE else "max_user_watches"
            reason = (
                f"it cannot be watched ({os.strerror(number)}) and is polled; raise sysctl fs.inotify.{limit}"
            )
            self._out.system_event("watch-limit", root, reason, self._volumes.source)

    def volume_changed(self, volume: str) -> None:
        """It was lost, or another folder has taken its place."""
        root = nearest(volume, self._volumes.roots) or volume
        self.listings.source.forget(volume)
        if self._volumes.is_reachable(volume):
            self.request_pass(root)
        elif volume == root:
            self._next_pass[False] = min(self._next_pass[False], self._pending.now + self._watch.poll_seconds)
            for walk in (*self._passes.values(), *self._resolving):
                walk.is_spoiled |= walk.root == root

    def record_heartbeat(self) -> None:
        for root in self._volumes.roots:
            self._out.record(
                new_record("SCAN", root, "heartbeat") | {"passes": self._quiet_passes.pop(root, 0)}
            )

    def dispatch(self) -> None:
        self._start_due_passes()
        self.listings.dispatch([*self._explorers.values(), *self._passes.values()])

    def hand_in(self) -> None:
        for walk in (*self._explorers.values(), *self._passes.values()):
            early = walk.source == "event" or walk.is_streaming or len(walk.findings) > MAX_HELD_FINDINGS
            if early or walk.unchanged:
                held, walk.findings = ([], walk.findings) if early else (walk.findings, [])
                self.sightings.hand_in([walk], complete=False)
                walk.findings = held
            if walk.root_differs:
                walk.root_differs = False
                self.sightings.read_again(walk.root, walk)
            if walk.linked and not walk.findings:
                self._hand_in_linked(walk)
        done = [walk for walk in self._passes.values() if not walk.is_listing]
        if done and not any(map(self._is_worth_waiting_for, self._passes.values())):
            self._end_passes(done)

    def record_passes(self) -> None:
        """A pass is recorded once all that it found has been told."""
        for walk in [walk for walk in self._resolving if walk.open == 0]:
            self._resolving.remove(walk)
            self._record_pass(walk)

    def _is_worth_waiting_for(self, walk: Walk) -> bool:
        speaking = self._pending.now - walk.heard < STRAGGLER_SECONDS or walk.jobs == 0
        return (
            walk.is_listing and speaking and not walk.is_streaming and self._volumes.is_reachable(walk.root)
        )

    def _is_paused(self, walk: Walk, is_under_way: bool) -> bool:
        if self.stopped:
            return False
        if self.held_back:
            return True
        if walk.is_streaming or walk.unchanged is not None:
            # A job that waits holds a worker, so only one in a huge folder is made to.
            return self._reconciler.looks.backlog_of(walk.root) > MAX_BACKLOG_PATHS * (1 + is_under_way)
        return len(self._pending) > MAX_HELD_FINDINGS

    def _relies_on_events(self, root: str) -> bool:
        return self.has_events(root) and not self._shared.needs_polling(root)

    def _hand_in_linked(self, walk: Walk) -> None:
        """After the findings, so that these are known for differences."""
        self._shared.listed(walk.root, [path for path in walk.linked if self._state.index.get(path)], walk)
        walk.linked.clear()

    def _new_walk(self, root: str, source: str) -> Walk:
        return Walk(root, source, self._state.index, self._volumes, self._reconciler.unlistable)

    def _start_due_passes(self) -> None:
        if self.first_passes and not self.repeats:
            self._requested.clear()
            self._next_pass = {True: math.inf, False: math.inf}
        for with_events, due in self._next_pass.items():
            if due <= self._pending.now:
                self._next_pass[with_events] = math.inf
                roots = [root for root in self._volumes.roots if self._relies_on_events(root) == with_events]
                self._requested.update(root for root in roots if root not in self._passes)
        for root in self._requested - self._passes.keys():
            self._start_pass(root)

    def _start_pass(self, root: str) -> None:
        self._requested.discard(root)
        self._shared.start_pass(root)
        coverage = self._state.coverage
        walk = self._passes[root] = self._new_walk(root, "scan" if root in self.first_passes else "startup")
        self.first_passes.setdefault(root, walk)
        walk.started = walk.heard = self._pending.now
        walk.has_events = self.wants_events(root) and root not in self._refused
        begun = any(
            other.root == root and other.is_baseline and not other.is_spoiled for other in self._resolving
        )
        walk.is_streaming = root not in coverage.baselined and not begun
        walk.is_baseline = walk.is_streaming or (root in coverage.was_ignored and not begun)
        walk.unchanged = [] if self.hash_all and walk.source == "startup" else None
        walk.add(root)
        try:
            if walk.has_events:
                self.listings.source.start_root(root)
        except OSError as error:
            self.refuse_events(root, error.errno or errno.ENOSPC)

    def _end_passes(self, walks: list[Walk]) -> None:
        now, index = self._pending.now, self._state.index
        self.sightings.hand_in(walks, complete=True)
        for walk in walks:
            del self._passes[walk.root]
            self._resolving.append(walk)
            if walk.has_events:
                walk.linked += filter(
                    lambda it: not is_folder(index.get(it)), self._volumes.mounts_below(walk.root)
                )
                self._hand_in_linked(walk)
            if walk.source == "startup":
                for path in index.unreadable:
                    if is_within(path, walk.root) and not is_folder(index.get(path)):
                        self.sightings.read_again(path, walk)
        for with_events in {self._relies_on_events(walk.root) for walk in walks}:
            lengths = [
                walk.heard - walk.started for walk in walks if not (walk.is_spoiled or walk.is_streaming)
            ]
            pause = self._watch.rescan_seconds if with_events else self._watch.poll_seconds
            rest = STRETCH * max(lengths, default=0)
            self._next_pass[with_events] = min(self._next_pass[with_events], now + max(pause, rest))
            self._earliest_rescan = max(self._earliest_rescan, now + max(self._watch.poll_seconds, rest))
        self._losing_events &= bool(self._requested or self._passes)

    def _record_pass(self, walk: Walk) -> None:
        if walk.is_spoiled:
            return
        if walk.differences or walk.is_baseline or walk.source == "startup":
            backend = "events" if walk.has_events else "poll"
            record = new_record("SCAN", walk.root, "pass")
            record |= {"entries": walk.entries, "differences": walk.differences, "backend": backend}
            self._out.record(record | ({"baseline": True} if walk.is_baseline else {}))
        else:
            self._quiet_passes[walk.root] += 1
