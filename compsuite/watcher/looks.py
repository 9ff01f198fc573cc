"""Getting claimed paths looked at by the workers: urgent ones first, and large files out of the way."""

import stat
from collections import defaultdict, deque
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from compsuite.records.entry import Entry
from compsuite.records.record import read_record
from compsuite.watcher.differences import Look
from compsuite.watcher.facts import Continuity
from compsuite.watcher.pending import Pending
from compsuite.watcher.pool import CORES, Pool
from compsuite.watcher.volumes import Volumes
from compsuite.watcher.worker import protocol as p

PATHS_PER_JOB = 512
# The largest file that each lane reads. Each has its own workers, so no file waits behind a much larger one.
LANE_BYTES = (4 << 20, 256 << 20, 4 << 30, 1 << 63)
_UNKNOWN_FILE = Entry(stat.S_IFREG, 0, 0, 0, 0, 0, 0)


class Lane(NamedTuple):
    root: str
    volume: str
    size_class: int


@lru_cache(maxsize=64)
def first_lane(place: tuple[str, str]) -> Lane:
    """Where a look at a path in this root and volume starts, before its size is known."""
    return Lane(*place, 0)


class Looks:
    def __init__(self, pool: Pool, volumes: Volumes, pending: Pending, done: Callable[[Look], None]) -> None:
        self.max_hash_bytes = 0
        self.volumes = volumes
        self.pending = pending
        self._pool = pool
        self._done = done
        self._queues: dict[Lane, tuple[deque[Look], deque[Look]]] = defaultdict(lambda: (deque(), deque()))

    def add(self, lane: Lane, look: Look, first: bool = False) -> None:
        queue = self._queues[lane][look.dirty.source != "event"]
        if first:
            queue.appendleft(look)
        else:
            queue.append(look)

    def backlog_of(self, root: str) -> int:
        return sum(len(queue) for lane, both in self._queues.items() if lane.root == root for queue in both)

    def dispatch(self) -> None:
        for lane, queues in list(self._queues.items()):
            reachable = self.volumes.is_reachable(lane.volume)
            while any(queues) and (not reachable or self._pool.has_room(lane, CORES)):
                looks = self._take(lane, queues)
                if not reachable:
                    self.give_up(looks, p.HIDDEN)
                elif looks:
                    self.submit(lane, looks)

    def submit(self, lane: Lane, looks: list[Look]) -> None:
        """With no looks, the job only checks that the volume is still there."""
        items = [(look.path, tuple(look.known), look.dirty.seen, look.flags, look.sizes) for look in looks]
        limits = LANE_BYTES[min(lane.size_class, len(LANE_BYTES) - 1)], self.max_hash_bytes
        request = self.volumes.request(
            p.LOOK, lane.root, lane.volume, items, *limits, self.volumes.real_roots
        )
        self._pool.submit(_LookJob(self, lane, looks), request)

    def check_volume(self, root: str, volume: str) -> None:
        if self._pool.has_room(lane := Lane(root, volume, len(LANE_BYTES)), 1):
            self.submit(lane, [])

    def give_up(self, looks: list[Look], status: int) -> None:
        for look in looks:
            look.status = status
            self._done(look)

    def accept(self, lane: Lane, look: Look, result: tuple[Any, ...]) -> None:
        status, value, read, facts, error = result
        if status == p.LARGE:
            size_class = next(at for at, limit in enumerate(LANE_BYTES) if value <= limit)
            self.add(lane._replace(size_class=size_class), look)
            return
        if read is not None:
            detail = "probe" if status == p.OPEN or "unhashed" in facts else "content"
            look.read = read_record(look.path, detail, read[0], read[1], read[2])
            if look.sizes:
                look.continuity = Continuity(*read[3:])
        if status == p.SEEN:
            look.new = Entry._make(value) if value else (look.old or _UNKNOWN_FILE)._replace(unreadable=True)
            look.facts, look.error = facts, error
        elif status == p.SAME:
            look.new = look.known[value]
            look.facts = () if look.new.sha256 else ("unhashed",)
        elif status == p.UNSETTLED and not look.dirty.stale:
            look.dirty.seen = value
        look.status = status
        self._done(look)

    def _take(self, lane: Lane, queues: tuple[deque[Look], deque[Look]]) -> list[Look]:
        queue = queues[0] or queues[1]
        taken = [queue.popleft() for _ in range(1 if lane.size_class else min(len(queue), PATHS_PER_JOB))]
        outdated = [look for look in taken if look.dirty.stale and not look.flags & p.OVERDUE]
        self.give_up(outdated, p.LATER)
        return [look for look in taken if look.status is None] if outdated else taken


class _LookJob:
    def __init__(self, owner: Looks, lane: Lane, looks: list[Look]) -> None:
        self.lane = lane
        self._owner = owner
        self._looks = looks
        self._started = owner.pending.now

    def is_paused(self) -> bool:
        return False

    def receive(self, tag: int, payload: Any) -> None:
        owner, lane, looks = self._owner, self.lane, self._looks
        if tag == p.DONE:
            for look in reversed(looks[len(payload) :]):
                owner.add(lane, look, first=True)
            for look, result in zip(looks, payload, strict=False):
                owner.accept(lane, look, result)
        elif tag != p.PART:
            for look in looks if tag == p.FAILED else ():
                # How far the worker got is unknown, so each path has a failed attempt.
                look.read = read_record(look.path, "content", None, 0, payload[0])
            again = owner.volumes.judge(lane.volume, tag, payload, self._started, owner.pending.now)
            owner.give_up(looks, p.LATER if again else p.HIDDEN)
