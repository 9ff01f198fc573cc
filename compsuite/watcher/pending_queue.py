"""The dirty paths, each waiting until it has settled."""

import heapq
import itertools
import math
from collections.abc import Iterator
from typing import Any

from compsuite.paths.tree import PathTree

MAX_DIRTY_PATHS = 400_000
# The start of a file that has not settled is read after this long, and again each time its wait doubles.
PEEK_SECONDS = 1.0


Inode = tuple[int | None, bytes]
"""A device and an inode number, which means something only on that device."""


class Errand:
    """A pass or a rehash, which is over once all the paths that it marked are resolved."""

    open = 0


class Dirty:
    """A path that may differ from the index, with what the disk will not be able to tell later."""

    due = math.inf
    quiet_at = 0.0
    """Until then it counts as still being written."""
    not_before = 0.0
    """A look has failed, and the next must wait until then, overdue or not."""
    peek_at = math.inf
    timer: float | None = None
    errand: Errand | None = None
    seen: bytes | None = None
    """Its signature when a scan saw it. It has settled if the next look agrees."""
    flags = 0
    """Of the worker protocol: whether to read it regardless, and whether a writer may hold it."""
    held_open = False
    may_be_closed = False
    """That it is held open is a guess, for want of the right to ask the kernel."""
    guess: Any = None
    """The look at a new file that led to that guess. It is told after all if the guess proves wrong."""
    opens = 0
    """Of that file since then, less those that were closed with no right to write."""
    guess_has_left = False
    written = False
    """The file that is recorded here, or at `origin`, was seen to be written to."""
    was_written = False
    """The file that is recorded here was seen to be written to, whatever has its name by now."""
    failures = 0
    """Of its last looks, in a row."""
    rounds = 0
    """How often it has been told while it went on changing."""
    births = 0
    born_folder = False
    gone = False
    away = False
    """It was renamed to a place that is not known yet."""
    fresh = False
    """It turned up after the baseline pass."""
    origin: str | None = None
    proven = False
    """Whether there is more to its coming from `origin` than an inode number."""
    via: str | None = None
    links: "set[Dirty] | None" = None
    """Paths that must be told together with it: the two ends of a rename, for one."""
    claimed = False
    stale = False
    """A hint came while it was being looked at."""
    spared = False
    """Though overdue, it has been given one more look."""
    case: Any = None
    """The case in which it waits for its turn, once it has been looked at."""
    waiters: list[Any] | None = None
    inode_key: tuple[Inode, str] | None = None

    def __init__(self, path: str, source: str, first: float) -> None:
        self.path = path
        self.folder, _, self.name = path.rpartition("/")
        self.source = source
        self.first = first


class Pending(PathTree[Dirty]):
    def __init__(self) -> None:
        super().__init__()
        self.now = 0.0
        self.settle_seconds = 0.0
        self.max_wait_seconds = 0.0
        self.woken: list[Any] = []
        """The waiting cases whose turn may have come."""
        self.peeks: list[Dirty] = []
        """The paths that have not settled, and whose start is due to be read."""
        self._timers: list[tuple[float, int, Dirty]] = []
        self._order = itertools.count()
        self._departed: dict[Inode, dict[str, Dirty]] = {}

    @property
    def next_due(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    def add(self, path: str, source: str, delay: float, errand: Errand | None = None) -> Dirty:
        dirty = Dirty(path, source, self.now)
        self.put(path, dirty)
        if errand is not None:
            dirty.errand = errand
            errand.open += 1
        self.delay(dirty, delay)
        return dirty

    def mark(self, path: str, source: str) -> Dirty:
        """Make sure that the path will be looked at."""
        return self.get(path) or self.add(path, source, 0)

    def touch(self, path: str) -> Dirty:
        """Note a hint: the path's quiet time starts again."""
        dirty = self.get(path)
        if dirty is None:
            dirty = self.add(path, "event", self.settle_seconds)
            dirty.peek_at = self.now + PEEK_SECONDS
        else:
            dirty.seen = None
            self._outdate(dirty)
            self.delay(dirty, math.inf if dirty.held_open else self.settle_seconds)
        dirty.quiet_at = self.now + self.settle_seconds
        return dirty

    def delay(self, dirty: Dirty, seconds: float) -> None:
        dirty.due = self.now + seconds
        self._arm(dirty, min(dirty.due, dirty.first + self.max_wait_seconds, dirty.peek_at))

    def hurry(self, dirty: Dirty, seconds: float) -> None:
        """Make the path overdue within `seconds`, so that it is told even if it is still changing."""
        dirty.first = min(dirty.first, self.now + seconds - self.max_wait_seconds - 1e-6)
        self._arm(dirty, self.now + seconds)

    def peek_soon(self, dirty: Dirty) -> None:
        """A scan has found the path still changing."""
        if dirty.peek_at == math.inf and not dirty.rounds:
            dirty.peek_at = max(self.now, dirty.first + PEEK_SECONDS)
            self._arm(dirty, dirty.peek_at)

    def release(self, dirty: Dirty) -> None:
        """End a claim without resolving the path."""
        dirty.claimed = dirty.stale = False
        dirty.case = None
        self._arm(dirty, min(dirty.due, dirty.first + self.max_wait_seconds, dirty.peek_at))

    def resolve(self, dirty: Dirty) -> None:
        if self.names(dirty.folder).get(dirty.name) is dirty:
            self.pop(dirty.path)
        dirty.timer, dirty.claimed, dirty.case, dirty.guess = None, True, None, None
        if dirty.links or dirty.inode_key or dirty.waiters:
            self.detach(dirty)
        self.excuse(dirty)

    def excuse(self, dirty: Dirty) -> None:
        """Let the pass or the rehash that marked the path end without it."""
        if dirty.errand is not None:
            dirty.errand.open -= 1
            dirty.errand = None

    def detach(self, dirty: Dirty) -> None:
        """Let go of all that waits for the path, or is tied to it."""
        for other in dirty.links or ():
            if other.links:
                other.links.discard(dirty)
                self._arm(other, self.now)
        self.wake_waiters(dirty)
        self._forget_departure(dirty)
        dirty.links = None

    def wake_waiters(self, dirty: Dirty) -> None:
        for case in dirty.waiters or ():
            if case.blocker is dirty:
                case.blocker = None
                self.woken.append(case)
        dirty.waiters = None

    def link(self, one: Dirty, other: Dirty) -> None:
        if one is not other:
            one.links, other.links = one.links or set(), other.links or set()
            one.links.add(other)
            other.links.add(one)
            self._outdate(one)
            self._outdate(other)

    def note_departure(self, dirty: Dirty, inode: Inode) -> None:
        """Note that the file recorded at this path, which has that inode, may turn up elsewhere."""
        self._forget_departure(dirty)
        dirty.inode_key = inode, dirty.name
        self._departed.setdefault(inode, {})[dirty.inode_key[1]] = dirty

    def take_departure(self, inode: Inode, path: str) -> Dirty | None:
        """Where an inode that a scan saw at `path` has left from. Of hard links, the one of the same name."""
        by_name = self._departed.get(inode)
        if not by_name:
            return None
        dirty = by_name.get(path.rpartition("/")[2]) or next(reversed(by_name.values()))
        self._forget_departure(dirty)
        return dirty

    def settled(self, searching: bool) -> Iterator[tuple[list[Dirty], bool]]:
        """Claim each group of linked paths whose time has come, and say whether it is overdue.

        While a scan is `searching`, it may yet find where something has gone.
        """
        timers, now = self._timers, self.now
        while timers and timers[0][0] <= now:
            at, _, dirty = heapq.heappop(timers)
            if dirty.timer != at:
                continue
            dirty.timer = None
            if dirty.claimed:
                continue
            group, last, first = self._group(dirty) if dirty.links else ([dirty], dirty, dirty.first)
            deadline = first + self.max_wait_seconds
            if last.claimed and now >= deadline:
                # One that waits for its turn may be waiting for this very group.
                group = [member for member in group if member.case is None]
                last = max(group, key=lambda member: (member.claimed, member.due))
            not_before = max(member.not_before for member in group) if dirty.links else dirty.not_before
            if not_before > now:
                self._arm(dirty, not_before)
            elif last.claimed or (searching and dirty.away and not dirty.links and now < deadline):
                self._arm(dirty, now + max(self.settle_seconds, 0.02))
            elif last.due > now and deadline > now:
                self._arm(last, min(last.due, deadline, *map(self._next_peek, group)))
            else:
                for member in group:
                    member.claimed = True
                yield group, now >= deadline

    def _next_peek(self, dirty: Dirty) -> float:
        """Ask for the path's peek if it is due, and return when the next one is."""
        if dirty.peek_at <= self.now:
            self.peeks += [] if dirty.gone else [dirty]
            dirty.peek_at = self.now + max(PEEK_SECONDS, self.now - dirty.first)
        return dirty.peek_at

    def _outdate(self, dirty: Dirty) -> None:
        """If the path is claimed, its look is no longer the last word."""
        if dirty.case is not None and not dirty.stale:
            self.woken.append(dirty.case)
        dirty.stale = dirty.claimed

    def _group(self, start: Dirty) -> tuple[list[Dirty], Dirty, float]:
        """The linked paths, the one that will be ready last, and when the first became dirty."""
        group, found = [start], {start}
        for member in group:
            # One timer serves the group; each of the others would walk it again.
            member.timer = None
            group += (member.links or set()) - found
            found.update(member.links or ())
        return group, max(group, key=lambda d: (d.claimed, d.due)), min(d.first for d in group)

    def _arm(self, dirty: Dirty, at: float) -> None:
        if not dirty.claimed and (dirty.timer is None or at < dirty.timer):
            dirty.timer = at
            heapq.heappush(self._timers, (at, next(self._order), dirty))

    def _forget_departure(self, dirty: Dirty) -> None:
        if dirty.inode_key:
            inode, name = dirty.inode_key
            by_name, dirty.inode_key = self._departed.get(inode, {}), None
            if by_name.get(name) is dirty:
                del by_name[name]
                if not by_name:
                    del self._departed[inode]
