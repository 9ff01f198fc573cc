"""Getting claimed paths looked at by the workers: urgent ones first, and large files out of the way."""

import stat
from collections import Counter, deque
from collections.abc import Callable
from typing import Any, NamedTuple

from compsuite.records.entry import Entry
from compsuite.records.record import read_record
from compsuite.watcher.compare import Look
from compsuite.watcher.facts import Continuity
from compsuite.watcher.file_watches import SharedFiles
from compsuite.watcher.pending_queue import Pending
from compsuite.watcher.pool import CORES, Lane, Pool
from compsuite.watcher.volumes import Volumes
from compsuite.watcher.worker import protocol as p
from compsuite.watcher.worker.probing import Settings

PATHS_PER_JOB = 512
# The largest file of each size class. Each has its own workers, so no file waits behind a much larger one.
CLASS_BYTES = (4 << 20, 256 << 20, 4 << 30, 1 << 63)
_UNKNOWN_FILE = Entry(stat.S_IFREG, 0, 0, 0, 0, 0, 0)


class Line(NamedTuple):
    """The looks that wait together: on one volume, and of one size class. Until the size is known it is 0."""

    root: str
    volume: str
    size_class: int


class Looks:
    def __init__(
        self,
        pool: Pool,
        volumes: Volumes,
        pending: Pending,
        shared: SharedFiles,
        has_events: Callable[[str], bool],
        done: Callable[[Look], None],
    ) -> None:
        self.max_hash_bytes = 0
        self.volumes = volumes
        self.pending = pending
        self._pool = pool
        self._shared = shared
        self._has_events = has_events
        self._done = done
        self._queues: dict[tuple[str, str, int], tuple[deque[Look], deque[Look]]] = {}
        """By `Line`, the one that has waited longest first: the looks that a hint asked for, and the rest."""
        self._backlogs: Counter[str] = Counter()

    def add(self, line: tuple[str, str, int], look: Look, first: bool = False) -> None:
        queues = self._queues.get(line) or self._queues.setdefault(line, (deque(), deque()))
        queue = queues[look.dirty.source != "event"]
        self._backlogs[line[0]] += 1
        if first:
            queue.appendleft(look)
        else:
            queue.append(look)

    def backlog_of(self, root: str) -> int:
        return self._backlogs[root]

    def dispatch(self) -> None:
        """The lines take turns, and each gets one worker before any gets a second."""
        for share in (1, CORES):
            for line in sorted(self._queues, key=lambda line: not self._queues[line][0]):
                self._dispatch(Line(*line), share)

    def _dispatch(self, line: Line, share: int) -> None:
        lane = self.volumes.lane(f"read, class {line.size_class}", line.root, line.volume)
        reachable = self.volumes.is_reachable(line.volume)
        while line in self._queues and (not reachable or self._pool.has_room(lane, share)):
            looks = self._take(line)
            if not reachable:
                self.give_up(looks, p.HIDDEN)
            elif looks:
                self._pool.submit(_LookJob(self, line, lane, looks), self._request(line, lane, looks))

    def _request(self, line: Line, lane: Lane, looks: list[Look]) -> tuple[Any, ...]:
        volumes = self.volumes
        items = [(look.path, tuple(look.known), look.dirty.seen, look.flags, look.sizes) for look in looks]
        settings = Settings(
            max_read=CLASS_BYTES[line.size_class],
            max_hash=self.max_hash_bytes,
            fresh_seconds=self.pending.max_wait_seconds,
            is_remote=lane.is_slow,
            file_mask=self._shared.mask() if self._has_events(line.root) else None,
            roots=[*volumes.roots, *volumes.real_roots],
            avoided=volumes.doubtful_mounts(),
            secrets=volumes.secrets(),
        )
        return p.LOOK, volumes.target(line.root, line.volume), (items, tuple(settings))

    def take_results(self, line: Line, looks: list[Look], payload: tuple[Any, ...]) -> None:
        results, shared, caseless = payload
        for look in reversed(looks[len(results) :]):
            self.add(line, look, first=True)
        follows_shared = self._has_events(line.root) and (shared or self._shared.any_is_watched())
        for look, result in zip(looks, results, strict=False):
            if follows_shared and not (look.dirty.guess and look.flags & p.PEEK):
                self._shared.looked(line.root, look.dirty, shared.get(look.path))
            look.is_caseless = look.path in caseless
            self._accept(line, look, result)

    def give_up(self, looks: list[Look], status: int) -> None:
        for look in looks:
            look.status = status
            self._done(look)

    def _accept(self, line: Line, look: Look, result: tuple[Any, ...]) -> None:
        status, value, read, facts, error = result
        if status == p.LARGE:
            size_class = next(at for at, limit in enumerate(CLASS_BYTES) if value <= limit)
            self.add(line._replace(size_class=size_class), look)
            return
        if read is not None:
            is_probe = (status == p.OPEN and not value) or "unhashed" in facts or look.flags & p.PEEK
            look.read = read_record(look.path, "probe" if is_probe else "content", read[0], read[1], read[2])
            if look.sizes:
                look.continuity = Continuity(*read[3:])
        if status == p.SEEN:
            look.new = Entry._make(value) if value else (look.old or _UNKNOWN_FILE)._replace(unreadable=True)
            look.facts, look.error = facts, error
        elif status == p.SAME:
            look.new = look.known[value]
            look.facts = () if look.new.sha256 else ("unhashed",)
        elif status == p.OPEN:
            look.facts = facts
        elif status == p.UNSETTLED and not look.dirty.stale:
            look.dirty.seen = value
        look.status, look.value = status, value
        self._done(look)

    def _take(self, line: Line) -> list[Look]:
        queues = self._queues.pop(line)
        queue = queues[0] or queues[1]
        taken = [queue.popleft() for _ in range(1 if line.size_class else min(len(queue), PATHS_PER_JOB))]
        self._backlogs[line.root] -= len(taken)
        if any(queues):
            self._queues[line] = queues
        outdated = [look for look in taken if look.dirty.stale and not look.flags & p.OVERDUE]
        self.give_up(outdated, p.LATER)
        return [look for look in taken if look.status is None] if outdated else taken


class _LookJob:
    def __init__(self, owner: Looks, line: Line, lane: Lane, looks: list[Look]) -> None:
        self.lane = lane
        self._owner = owner
        self._line = line
        self._looks = looks
        self._started = owner.pending.now

    def is_paused(self) -> bool:
        return False

    def receive(self, tag: int, payload: Any) -> None:
        owner, looks = self._owner, self._looks
        if tag == p.DONE:
            owner.take_results(self._line, looks, payload)
        elif tag != p.PART:
            for look in looks if tag == p.FAILED else ():
                # How far the worker got is unknown, so each path has a failed attempt.
                look.read = read_record(look.path, "content", None, 0, payload[0])
            again = owner.volumes.judge(self.lane.volume, tag, payload, self._started, owner.pending.now)
            owner.give_up(looks, p.LATER if again else p.HIDDEN)
