"""Getting claimed paths looked at by the workers: urgent ones first, and large files out of the way."""

import stat
from collections import deque
from collections.abc import Callable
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
LANE_BYTES = (4 << 20, 256 << 20, 1 << 63)
_UNKNOWN_FILE = Entry(stat.S_IFREG, 0, 0, 0, 0, 0, 0)


class Lane(NamedTuple):
    root: str
    volume: str
    size_class: int


class Task(NamedTuple):
    look: Look
    known: dict[bytes, Entry]
    """Entries that the file may be found to equal, by signature: its own, and that of its origin."""
    flags: int
    case: Any


class Looks:
    def __init__(self, pool: Pool, volumes: Volumes, pending: Pending, done: Callable[[Task], None]) -> None:
        self.max_hash_bytes = 0
        self.volumes = volumes
        self.pending = pending
        self._pool = pool
        self._done = done
        self._queues: dict[Lane, tuple[deque[Task], deque[Task]]] = {}

    def add(self, lane: Lane, task: Task, first: bool = False) -> None:
        if lane not in self._queues:
            self._queues[lane] = deque(), deque()
        queue = self._queues[lane][task.look.dirty.source != "event"]
        (queue.appendleft if first else queue.append)(task)

    def backlog_of(self, root: str) -> int:
        return sum(len(queue) for lane, both in self._queues.items() if lane.root == root for queue in both)

    def dispatch(self) -> None:
        for lane, queues in list(self._queues.items()):
            reachable = self.volumes.is_reachable(lane.volume)
            while any(queues) and (not reachable or self._pool.has_room(lane, CORES)):
                tasks = self._take(lane, queues)
                if not reachable:
                    self.give_up(tasks, p.HIDDEN)
                elif tasks:
                    self.submit(lane, tasks)

    def submit(self, lane: Lane, tasks: list[Task]) -> None:
        """With no tasks, the job only checks that the volume is still there."""
        items = [
            (task.look.path, tuple(task.known), task.look.dirty.seen, task.flags, task.look.sizes)
            for task in tasks
        ]
        limits = LANE_BYTES[min(lane.size_class, len(LANE_BYTES) - 1)], self.max_hash_bytes
        request = self.volumes.request(
            p.LOOK, lane.root, lane.volume, items, *limits, self.volumes.real_roots
        )
        self._pool.submit(_LookJob(self, lane, tasks), request)

    def check_volume(self, root: str, volume: str) -> None:
        if self._pool.has_room(lane := Lane(root, volume, len(LANE_BYTES)), 1):
            self.submit(lane, [])

    def give_up(self, tasks: list[Task], status: int) -> None:
        for task in tasks:
            task.look.status = status
            self._done(task)

    def accept(self, lane: Lane, task: Task, result: tuple[Any, ...]) -> None:
        status, value, read, facts, error = result
        look = task.look
        if status == p.LARGE:
            size_class = next(at for at, limit in enumerate(LANE_BYTES) if value <= limit)
            self.add(lane._replace(size_class=size_class), task)
            return
        if read is not None:
            probed = status == p.OPEN or "unhashed" in facts
            look.read = read_record(look.path, "probe" if probed else "content", *read[:3])
            if look.sizes:
                look.continuity = Continuity(*read[3:])
        if status == p.SEEN:
            look.new = Entry(*value) if value else (look.old or _UNKNOWN_FILE)._replace(unreadable=True)
            look.facts, look.error = facts, error
        elif status == p.SAME:
            look.new = task.known[value]
            look.facts = () if look.new.sha256 else ("unhashed",)
        elif status == p.UNSETTLED and not look.dirty.stale:
            look.dirty.seen = value
        look.status = status
        self._done(task)

    def _take(self, lane: Lane, queues: tuple[deque[Task], deque[Task]]) -> list[Task]:
        queue = queues[0] or queues[1]
        taken = [queue.popleft() for _ in range(1 if lane.size_class else min(len(queue), PATHS_PER_JOB))]
        outdated = [task for task in taken if task.look.dirty.stale and not task.flags & p.OVERDUE]
        self.give_up(outdated, p.LATER)
        return [task for task in taken if task.look.status is None] if outdated else taken


class _LookJob:
    def __init__(self, looks: Looks, lane: Lane, tasks: list[Task]) -> None:
        self.lane = lane
        self._looks = looks
        self._tasks = tasks
        self._started = looks.pending.now

    def is_paused(self) -> bool:
        return False

    def receive(self, tag: int, payload: Any) -> None:
        looks, lane, tasks = self._looks, self.lane, self._tasks
        if tag == p.DONE:
            for task in reversed(tasks[len(payload) :]):
                looks.add(lane, task, first=True)
            for task, result in zip(tasks, payload, strict=False):
                looks.accept(lane, task, result)
        elif tag != p.PART:
            for task in tasks if tag == p.FAILED else ():
                # How far the worker got is unknown, so each path has a failed attempt.
                task.look.read = read_record(task.look.path, "content", None, 0, payload[0])
            again = looks.volumes.judge(lane.volume, tag, payload, self._started, looks.pending.now)
            looks.give_up(tasks, p.LATER if again else p.HIDDEN)
