"""The watcher's parts, wired together and stepped by the daemon's loop."""

import errno
import time
from collections.abc import Callable

from compsuite.config.model import Watch
from compsuite.errors import CannotWork
from compsuite.paths.tree import nearest
from compsuite.state.state import State
from compsuite.watcher.context import Output
from compsuite.watcher.file_watches import SharedFiles
from compsuite.watcher.hint_source import Source, open_source
from compsuite.watcher.hints import Hints
from compsuite.watcher.pending_queue import Pending
from compsuite.watcher.pool import Message, Pool
from compsuite.watcher.reconciler import Reconciler
from compsuite.watcher.rereads import Rehash, Retries
from compsuite.watcher.scanner import Scanner
from compsuite.watcher.volume_monitor import VolumeCheck
from compsuite.watcher.volumes import Volumes

CANCEL_SECONDS = 1.0
MAX_TICK_SECONDS = 2.0
# Time in which the whole daemon stood still is not held against a worker.
MAX_AGEING_SECONDS = 1.0


class Watcher:
    def __init__(
        self,
        watch: Watch,
        state: State,
        out: Output,
        clock: Callable[[], float],
        once: bool,
        full: bool,
        pool: Pool,
    ) -> None:
        """With `once` there is one pass and no events; with `full` that pass hashes every file."""
        self._state = state
        self._clock = clock
        self._once = once
        self._watch = watch
        self._pool = pool
        self._pending = Pending()
        self.volumes = Volumes(state, out, lambda volume: self._scanner.volume_changed(volume))
        shared = SharedFiles(self._pending, lambda: self._source, lambda: self._scanner.scan_soon())
        parts = state, out, self._pending, self.volumes, pool
        self._reconciler = Reconciler(
            *parts, shared, lambda root: self._scanner.has_events(root), lambda it: self._scanner.explore(it)
        )
        self._scanner: Scanner = Scanner(*parts, self._reconciler, shared)
        self._check = VolumeCheck(pool, self.volumes, self._scanner.explore)
        self._hints = Hints(self._pending, state.index, self.volumes, self._scanner)
        self._retries = Retries(state, self._pending, self._scanner.explore)
        self._rehash = Rehash(state, out, self._pending)
        self._source: Source = Source()
        self._has_source = False
        self._next_tick = 0.0
        self.steps = 0
        self._pending.now = clock()
        self._reconciler.impatient = once
        self._scanner.hash_all = full
        self._scanner.repeats = not once
        self._scanner.wants_events = self._wants_events
        self.record_heartbeat = self._scanner.record_heartbeat
        self.configure(watch)

    def configure(self, watch: Watch) -> None:
        self._watch = watch
        self._pending.settle_seconds = watch.settle_seconds
        self._pending.max_wait_seconds = max(watch.max_wait_seconds, watch.settle_seconds)
        self._reconciler.poll_seconds = watch.poll_seconds
        self._reconciler.looks.max_hash_bytes = int(watch.max_hash_gib * 2**30)
        self.volumes.configure(watch)
        self._scanner.configure(watch)
        self._source.keep_only(self._wants_watch)
        if not self._has_source and not self._once and watch.backend != "poll":
            self._open_source()

    @property
    def first_pass_is_over(self) -> bool:
        return self._scanner.first_pass_is_over

    @property
    def is_idle(self) -> bool:
        """Whether all that is known to have changed has been told."""
        busy = len(self._pending) or self.is_listing or self._rehash.is_under_way
        return self.first_pass_is_over and not busy

    @property
    def is_listing(self) -> bool:
        return self._scanner.is_listing

    @property
    def waiting(self) -> int:
        """How many paths may have changed and have not been told yet."""
        return len(self._pending)

    def longest_wait(self) -> float:
        now = self._clock()
        paths = (dirty for names in self._pending.folders.values() for dirty in names.values())
        return now - min((dirty.first for dirty in paths), default=now)

    def poll_now(self) -> None:
        """Begin a pass, at the next step, over each root that has no events."""
        for root in self.volumes.roots:
            if not self._scanner.has_events(root):
                self._scanner.request_pass(root)

    def progress(self) -> tuple[int, int | None]:
        """How many entries the first pass has dealt with, and how many there are once that is known."""
        walks = self._scanner.first_passes.values()
        done = sum(walk.entries - len(walk.findings) - walk.open for walk in walks)
        listing = any(walk.is_listing for walk in walks)
        return max(0, done), None if listing else sum(walk.entries for walk in walks)

    def step(self, timeout: float, paused: bool = False) -> None:
        """Wait at most `timeout` for something to do, and do it.

        While `paused`, hints are still taken but nothing new is begun, so the output stays bounded.
        """
        if not paused:
            due = min(self._pending.next_due, self._scanner.next_due, self._next_tick)
            timeout = 0 if self._rehash.can_go_on else max(0, min(timeout, due - self._clock()))
        self._scanner.held_back = paused
        messages = self._pool.collect(timeout, self._source.wake_fd)
        before, self._pending.now = self._pending.now, self._clock()
        self._reconciler.teller.now_seconds = int(time.time())
        messages += self._pool.age(min(self._pending.now - before, MAX_AGEING_SECONDS))
        self._source.deliver()
        self.volumes.follow_mounts()
        if not paused:
            # The workers get their next jobs before the loop turns to the results of their last.
            self._reconciler.looks.dispatch()
        self._receive(messages)
        if not paused:
            self._advance()

    def stop(self) -> None:
        """Record what the workers have read so far, and all that a later start could not find."""
        self._source.deliver()
        deadline = self._clock() + CANCEL_SECONDS
        while self._clock() < deadline and (parents := self._reconciler.parents_of_transients()):
            for parent in parents:
                self._pending.hurry(parent, 0)
            self.step(0.05)
        self._scanner.stopped = True
        self._pool.cancel()
        deadline = self._clock() + CANCEL_SECONDS
        while not self._pool.is_idle and self._clock() < deadline:
            messages = self._pool.collect(0.05)
            self._source.deliver()
            self._receive(messages)
        self.volumes.stopped = True
        self._receive(self._pool.close())
        self._reconciler.wind_up()
        self._source.stop()

    def close(self) -> None:
        self._pool.close()
        self._source.close()
        self.volumes.close()

    def _receive(self, messages: list[Message]) -> None:
        for job, tag, payload in messages:
            job.receive(tag, payload)

    def _advance(self) -> None:
        self.steps += 1
        if self._pending.now >= self._next_tick:
            self._next_tick = self._pending.now + min(self._watch.poll_seconds, MAX_TICK_SECONDS)
            self._tick()
        for root in self.volumes.take_remounted():
            self._scanner.request_pass(root)
        self._rehash.step()
        self._scanner.hand_in()
        self._reconciler.retry_woken()
        self._reconciler.claim_settled(self._scanner.is_listing)
        self._reconciler.looks.dispatch()
        self._reconciler.retry_woken()
        self._check.dispatch()
        self._scanner.record_passes()
        self._scanner.dispatch()
        if self._scanner.first_pass_is_over and self.volumes.source == "startup":
            self.volumes.source = "scan"
            self._rehash.start_if_due(self._watch)

    def _tick(self) -> None:
        """Look for the faults of which no event would tell."""
        if not self._source.is_alive():
            raise CannotWork("the thread that takes file system events has died. Start CompSuite again.")
        self._source.tidy(self._scanner.is_listing or not self._pool.is_idle)
        if self._once or not self._scanner.first_passes:
            return
        places = filter(None, map(self.volumes.of, self._state.coverage.volume_paths()))
        watched = [(root, volume) for root, volume in places if self._scanner.has_events(root)]
        self._check.request([place for place in watched if self.volumes.is_reachable(place[1])])
        for _, volume in watched:
            if not self.volumes.is_reachable(volume):
                self._scanner.explore(volume)
        self._retries.tick(self._watch)
        if self.first_pass_is_over:
            self._rehash.start_if_due(self._watch)

    def _wants_events(self, root: str) -> bool:
        backend = self._watch.backend
        return self._has_source and (
            backend == "watchdog" or (backend == "auto" and not self.volumes.is_remote(root))
        )

    def _wants_watch(self, folder: str) -> bool:
        root = nearest(folder, self.volumes.roots)
        if root is None or not self._wants_events(root):
            return False
        return folder == root or not self.volumes.ignore.match(folder, True)

    def _open_source(self) -> None:
        try:
            self._source = self._scanner.listings.source = open_source(self._hints)
        except OSError as error:
            for root in self.volumes.roots:
                self._scanner.refuse_events(root, error.errno or errno.EMFILE)
            return
        self._has_source = True
        self._pool.shared_fds = self._source.shared_fds
