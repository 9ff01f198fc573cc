"""The one place where file events are made: claim settled paths, look at them, and tell the difference.

A path is claimed from before its look until it is told, so each look is newer than what it is compared with.
"""

from compsuite.paths.patterns import Patterns
from compsuite.records.entry import UNTRUSTED_CTIME, is_folder, unpack
from compsuite.state.state import State
from compsuite.watcher.differences import Look, Teller, find_moves
from compsuite.watcher.looks import Looks, first_lane
from compsuite.watcher.output import Output
from compsuite.watcher.pending import Dirty, Pending
from compsuite.watcher.pool import Pool
from compsuite.watcher.volumes import Volumes
from compsuite.watcher.walk import inode_of
from compsuite.watcher.worker import protocol as p

_NOT_YET = (p.UNSETTLED, p.OPEN, p.LATER)


class Case:
    """Paths that are told together."""

    def __init__(self, looks: list[Look]) -> None:
        self.looks = looks
        self.overdue = bool(looks[0].flags & p.OVERDUE)
        self.missing = len(looks)
        self.is_over = False
        self.asked: set[str] | None = None
        """The paths that were marked dirty on its behalf; none is marked twice."""


class Reconciler:
    def __init__(self, state: State, out: Output, pending: Pending, volumes: Volumes, pool: Pool) -> None:
        self.looks = Looks(pool, volumes, pending, self._looked)
        self.teller = Teller(out, self._is_baseline)
        self.unlistable: dict[str, str] = {}
        """Folders whose last listing failed, and why. A look at the folder itself may not show it."""
        self.poll_seconds = 0.0
        self.impatient = False
        """Record a file as it is found, without waiting for it to settle."""
        self._state = state
        self._index = state.index
        self._pending = pending
        self._volumes = volumes
        self._blocked: dict[Case, float] = {}
        self._old_ignores: dict[tuple[str, ...], Patterns] = {}

    def claim_settled(self, searching: bool) -> None:
        for group, overdue in self._pending.settled(searching):
            flags = p.OVERDUE if overdue or self.impatient else 0
            if len(group) == 1:
                self._request(self._look_for(group[0], flags))
                continue
            case = Case([self._look_for(dirty, flags) for dirty in group])
            for look in case.looks:
                look.case = case
                self._request(look)

    def retry_blocked(self, nothing_else_to_do: bool) -> None:
        """Waiting only improves the order of events, so it ends at `max_wait_seconds`, or in a deadlock."""
        pending = self._pending
        while pending.woken or self._blocked:
            while pending.woken:
                self._decide(pending.woken.pop())
                nothing_else_to_do = False
            case, since = next(iter(self._blocked.items()), (None, 0.0))
            if case is None or not (nothing_else_to_do or pending.now - since > pending.max_wait_seconds):
                return
            self._decide(case, may_wait=False)
            nothing_else_to_do = False

    def wind_up(self) -> None:
        """At a stop: tell what has been found, and the transient files, which no later scan could find."""
        for case in list(self._blocked):
            self._decide(case, may_wait=False)
        left = [dirty for _, dirty in self._pending.below("")]
        transient = [
            dirty for dirty in left if dirty.births and dirty.gone and not self._index.get(dirty.path)
        ]
        self.teller.tell_transient(sorted(transient, key=lambda dirty: dirty.path))

    def _look_for(self, dirty: Dirty, flags: int) -> Look:
        packed = self._index.names(dirty.folder).get(dirty.name)
        look = Look(dirty, None if packed is None else unpack(packed), dirty.flags | flags)
        if packed or dirty.origin:
            entries = [it for it in (self._index.entry(dirty.origin or ""), look.old) if it]
            look.sizes = tuple({it.size for it in entries})
            look.known = {
                it.signature: it for it in entries if not it.unreadable and it.ctime_ns != UNTRUSTED_CTIME
            }
        return look

    def _request(self, look: Look) -> None:
        place, coverage = self._volumes.of(look.dirty.folder), self._state.coverage
        if place is None or (coverage.lost and coverage.is_lost(look.path)):
            self.looks.give_up([look], p.HIDDEN)
        else:
            self.looks.add(first_lane(place), look)

    def _looked(self, look: Look) -> None:
        dirty = look.dirty
        if look.new is not None:
            if dirty.quiet_at > self._pending.now and look.flags & p.OVERDUE and look.new.type == "file":
                look.facts = tuple(dict.fromkeys((*look.facts, "growing")))
            if self.unlistable and look.path in self.unlistable and look.new.type == "dir":
                look.new, look.error = look.new._replace(unreadable=True), self.unlistable[look.path]
            if not (look.case or look.old or dirty.stale) and self._is_plain_arrival(look):
                self.teller.created(look)
                self._pending.resolve(dirty)
                return
        case, look.case = look.case or Case([look]), None
        case.missing -= 1
        if case.missing == 0:
            self._decide(case)
        elif look.status != p.SEEN:
            self.teller.record_read(look)

    def _is_plain_arrival(self, look: Look) -> bool:
        """Nearly all of a burst: something new in a recorded folder, with nothing to wait for."""
        covered = self._volumes.of(look.dirty.folder) is not None and not self._is_ignored(look)
        return covered and self._has_folder(look.dirty)

    def _is_ignored(self, look: Look) -> bool:
        if not (ignore := self._volumes.ignore):
            return False
        entry = look.new or look.old
        return ignore.match(look.path, entry.type == "dir" if entry else look.dirty.born_folder)

    def _has_folder(self, dirty: Dirty) -> bool:
        return is_folder(self._index.get(dirty.folder)) or dirty.folder in self._volumes.roots

    def _decide(self, case: Case, may_wait: bool = True) -> None:
        if case.is_over:
            return
        spared = case.overdue and not self.impatient and any(map(self._spare, case.looks))
        if spared or any(
            look.status in _NOT_YET or (look.dirty.stale and not case.overdue) for look in case.looks
        ):
            self._put_back(case)
            return
        looks = [look for look in case.looks if look.status != p.HIDDEN and self._is_covered(look)]
        chains = find_moves(looks, self._index.holds_below) if len(looks) > 1 else []
        if may_wait and (blocker := self._blocker(case, looks, chains)):
            blocker.waiters = blocker.waiters or []
            blocker.waiters.append(case)
            self._blocked.setdefault(case, self._pending.now)
            return
        self.teller.tell(looks, chains)
        self._close(case)
        for look in case.looks:
            self._finish(look)

    def _spare(self, look: Look) -> bool:
        """A busy log may be rotated just before its overdue look. Told at once, that would be a rewrite; so
        it waits, once, for the hint or the pass that shows where the old file went."""
        dirty, old, pending = look.dirty, look.old, self._pending
        if (
            dirty.spared
            or old is None
            or old.type != "file"
            or look.holds_the_same
            or look.status in _NOT_YET
        ):
            return False
        is_unseen = dirty.seen is not None and inode_of(dirty.seen) == inode_of(old.signature)
        if is_unseen:
            dirty.first = pending.now - pending.max_wait_seconds + 2 * self.poll_seconds
        dirty.spared = is_unseen or dirty.stale
        return dirty.spared

    def _is_covered(self, look: Look) -> bool:
        """The config may have changed since the path became dirty, or its type since the hint."""
        if not self._is_ignored(look):
            return self._volumes.of(look.dirty.folder) is not None
        look.new = None
        return look.old is not None and self._index.get(look.path) is not None

    def _blocker(self, case: Case, looks: list[Look], chains: list[list[Look]]) -> Dirty | None:
        """A folder's arrival is told before what is in it, and its deletion after."""
        members = {look.dirty for look in case.looks}
        moved_away = {look for chain in chains for look in chain[1:]}
        for look in looks:
            old, new = look.old, look.new
            if old is None and (new is not None or look.births):
                if not self._has_folder(look.dirty):
                    parent = look.dirty.folder
                    if new is not None and self._ask_once(case, parent):
                        self._pending.mark(parent, look.dirty.source)
                    if (dirty := self._pending.get(parent)) and dirty not in members:
                        return dirty
            elif old and old.type == "dir" and not (new and new.type == "dir") and look not in moved_away:
                if self._ask_once(case, look.path):
                    for name in list(self._index.names(look.path)):
                        self._pending.mark(f"{look.path}/{name}", look.dirty.source)
                for dirty in reversed(self._pending.folders.get(look.path, {}).values()):
                    if dirty not in members:
                        return dirty
        return None

    def _ask_once(self, case: Case, path: str) -> bool:
        case.asked = case.asked or set()
        first = path not in case.asked
        case.asked.add(path)
        return first

    def _put_back(self, case: Case) -> None:
        self._close(case)
        for look in case.looks:
            dirty = look.dirty
            if look.status == p.OPEN and not dirty.stale:
                dirty.held_open, dirty.due = True, float("inf")
            elif look.status == p.UNSETTLED and not dirty.stale:
                watched = dirty.source == "event" or dirty.flags & p.PROBE
                pause = self._pending.settle_seconds if watched else self.poll_seconds
                dirty.due = dirty.quiet_at = self._pending.now + (0 if self.impatient else pause)
            self._pending.release(dirty)

    def _close(self, case: Case) -> None:
        case.is_over = True
        self._blocked.pop(case, None)
        for look in case.looks:
            self.teller.record_read(look)

    def _finish(self, look: Look) -> None:
        dirty = look.dirty
        if look.status == p.HIDDEN and self._volumes.is_reachable(parent := dirty.folder):
            # A folder above it is unreadable, and that is an event of its own.
            if parent not in self._volumes.roots and parent not in self._index.unreadable:
                self._pending.mark(parent, dirty.source)
        elif look.new is None and self.unlistable:
            self.unlistable.pop(look.path, None)
        if not dirty.stale:
            self._pending.resolve(dirty)
            return
        # It was overdue, and has been told although it goes on changing: its wait starts again.
        if dirty.errand is not None:
            dirty.errand.open -= 1
        if not dirty.away and dirty.origin is None:
            self._pending.detach(dirty)
        dirty.first, dirty.errand, dirty.via, dirty.source = self._pending.now, None, None, "event"
        dirty.births, dirty.spared = max(0, dirty.births - look.births), False
        self._pending.release(dirty)

    def _is_baseline(self, dirty: Dirty) -> bool:
        coverage, place = self._state.coverage, self._volumes.of(dirty.folder)
        if dirty.fresh or dirty.births or dirty.origin or place is None:
            return False
        if place[0] not in coverage.baselined:
            return True
        for lines in map(tuple, coverage.was_ignored.get(place[0], ())):
            if lines not in self._old_ignores:
                self._old_ignores[lines] = Patterns(lines, self._volumes.roots)
            # Whether it is a folder is not kept; a pattern for folders only rarely names a new file.
            if self._old_ignores[lines].match(dirty.path, True):
                return True
        return False
