"""The one place where file events are made: claim settled paths, look at them, and tell the difference.

A path is claimed from before its look until it is told, so each look is newer than what it is compared with.
"""

import math
from collections.abc import Callable

from compsuite.paths.patterns import Patterns
from compsuite.records.entry import UNTRUSTED_CTIME, Entry, unpack
from compsuite.state.state import State
from compsuite.watcher.compare import Look, find_moves
from compsuite.watcher.context import Output
from compsuite.watcher.emitter import Teller
from compsuite.watcher.file_watches import SharedFiles
from compsuite.watcher.ordering import Case, Ordering, split
from compsuite.watcher.pending_queue import PEEK_SECONDS, Dirty, Pending
from compsuite.watcher.pool import Pool
from compsuite.watcher.probe_queue import Looks
from compsuite.watcher.volumes import Volumes
from compsuite.watcher.walk import inode_of
from compsuite.watcher.worker import protocol as p
from compsuite.watcher.worker.probing import HELD

_NOT_YET = (p.UNSETTLED, p.OPEN, p.LATER, p.RETRY)
# A look that fails in a way that may pass is made again after a pause that doubles: for about a second, or
# for a minute if a file server holds the file. Linux takes a lease away 45 seconds after it was asked for.
FIRST_PAUSE_SECONDS = 0.01
MAX_PAUSE_SECONDS = 2.0
MAX_FAILURES = 6
MAX_FAILURES_WHILE_HELD = 36


class Reconciler:
    def __init__(
        self,
        state: State,
        out: Output,
        pending: Pending,
        volumes: Volumes,
        pool: Pool,
        shared: SharedFiles,
        has_events: Callable[[str], bool],
        explore: Callable[[str], None],
    ) -> None:
        self.looks = Looks(pool, volumes, pending, shared, has_events, self._looked)
        self._order = Ordering(state.index, pending, volumes)
        self.teller = Teller(out, state.index, self._is_baseline, self._order.is_recorded_folder)
        self.unlistable: dict[str, str] = {}
        """Folders whose last listing failed, and why. A look at the folder itself may not show it."""
        self.poll_seconds = 0.0
        self.impatient = False
        """Record a file as it is found, without waiting for it to settle."""
        self._state = state
        self._index = state.index
        self._pending = pending
        self._volumes = volumes
        self._has_events = has_events
        self._explore = explore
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
        while self._pending.peeks:
            dirty = self._pending.peeks.pop()
            self._request(Look(dirty, self._index.entry(dirty.path), p.PEEK | p.OVERDUE))

    def retry_woken(self) -> None:
        """Tell the waiting cases whose turn has come."""
        while self._pending.woken:
            self._tell_in_turn(self._pending.woken.pop())

    def parents_of_transients(self) -> list[Dirty]:
        """The new folders that must be recorded before the transient files in them can be."""
        parents: dict[str, Dirty] = {}
        for dirty in self._transients():
            while dirty.folder not in parents and (parent := self._pending.get(dirty.folder)):
                parents[parent.path] = dirty = parent
        return [it for it in parents.values() if not (it.gone or self._order.is_recorded_folder(it.path))]

    def wind_up(self) -> None:
        """At a stop: tell the transient files, which no later scan could find."""
        self.retry_woken()
        for _, dirty in self._pending.below(""):
            if dirty.guess is not None:
                self._tell_guess(dirty)
            for look in dirty.case.looks if dirty.case else ():
                self.teller.record_read(look)
        self.teller.tell_transient(sorted(self._transients(), key=lambda dirty: dirty.path))

    def _transients(self) -> list[Dirty]:
        left = (dirty for _, dirty in self._pending.below(""))
        return [dirty for dirty in left if dirty.births and dirty.gone and not self._index.get(dirty.path)]

    def _look_for(self, dirty: Dirty, flags: int) -> Look:
        if dirty.guess is not None:
            self._tell_guess(dirty)
        packed = self._index.names(dirty.folder).get(dirty.name)
        if dirty.source == "event":
            flags |= p.LEFT if dirty.gone else p.HINTED
        look = Look(dirty, None if packed is None else unpack(packed), dirty.flags | flags)
        if packed or dirty.origin:
            origin = self._index.entry(dirty.origin or "")
            look.sizes = tuple({it.size for it in (origin, look.old) if it})
            # A file that replaces another must be read, to see whether it starts with the other's bytes.
            entry = look.old or origin
            if entry and not entry.unreadable and entry.ctime_ns != UNTRUSTED_CTIME:
                look.known = {entry.signature: entry}
            look.flags |= p.LAST_TRY if entry and entry.unreadable else 0
        return look

    def _tell_guess(self, dirty: Dirty) -> None:
        """A file that was guessed to be open was whole if it has left, or another writer has opened it."""
        if dirty.guess_has_left or dirty.opens:
            look, dirty.guess = dirty.guess, None
            if self._is_plain_arrival(look) and self._volumes.is_reachable(dirty.folder):
                via, dirty.via = dirty.via, None
                self.teller.created(look)
                dirty.via = via
            else:
                dirty.births += 1

    def _request(self, look: Look) -> None:
        volumes, coverage = self._volumes, self._state.coverage
        place = look.place = volumes.place_of(look.dirty.folder, look.path)
        if place is None or (coverage.lost and coverage.is_lost(look.path)):
            self.looks.give_up([look], p.HIDDEN)
            return
        if volumes.is_mount_point(place[0], look.path):
            look.flags |= p.MOUNTED
        look.remounts = volumes.remounts
        self.looks.add((*place, 0), look)

    def _looked(self, look: Look) -> None:
        dirty, volumes = look.dirty, self._volumes
        if look.flags & p.PEEK:
            self._peeked(look)
            return
        if look.remounts != volumes.remounts and look.place != volumes.place_of(dirty.folder, look.path):
            # Something was mounted meanwhile, and the look may have gone into it.
            look.status, look.new = p.LATER, None
        if look.new is not None:
            if dirty.quiet_at > self._pending.now and look.flags & p.OVERDUE and look.new.type == "file":
                look.facts = tuple(dict.fromkeys((*look.facts, "growing")))
            if self.unlistable and look.path in self.unlistable and look.new.type == "dir":
                look.new, look.error = look.new._replace(unreadable=True), self.unlistable[look.path]
            if look.is_caseless and look.old is None:
                self._doubt_other_spellings(dirty)
            if not (look.case or look.old or dirty.stale or dirty.gone) and self._is_plain_arrival(look):
                self.teller.created(look)
                self._pending.resolve(dirty)
                return
        elif look.is_caseless:
            self._doubt_other_spellings(dirty)
        case, look.case = look.case or Case([look]), None
        case.missing -= 1
        if case.missing == 0:
            self._decide(case)
        elif look.status != p.SEEN:
            self.teller.record_read(look)

    def _peeked(self, look: Look) -> None:
        """A program must not escape the record by being kept busy until it is deleted."""
        dirty = look.dirty
        self.teller.record_read(look)
        if self._pending.get(look.path) is dirty and look.new and self.teller.is_urgent(look):
            self._pending.hurry(dirty, 0)

    def _doubt_other_spellings(self, dirty: Dirty) -> None:
        """In a folder that ignores letter case, a change under one spelling may concern another."""
        folded = dirty.name.casefold()
        for name in [name for name in self._index.names(dirty.folder) if name.casefold() == folded]:
            if name != dirty.name:
                self._pending.mark(f"{dirty.folder}/{name}", "event")

    def _is_plain_arrival(self, look: Look) -> bool:
        """Nearly all of a burst: something new in a recorded folder, with nothing to wait for."""
        covered = self._volumes.of(look.dirty.folder) is not None and not self._is_ignored(look)
        return covered and self._order.is_recorded_folder(look.dirty.folder)

    def _is_ignored(self, look: Look) -> bool:
        if not (ignore := self._volumes.ignore):
            return False
        entry = look.new or look.old
        return ignore.match(look.path, entry.type == "dir" if entry else look.dirty.born_folder)

    def _decide(self, case: Case) -> None:
        """All of a group's looks are in. Put it back, or divide it into the parts that are told together."""
        spared = case.overdue and not self.impatient and any(map(self._spare, case.looks))
        if spared or any(look.status in _NOT_YET for look in case.looks) or self._is_outdated(case):
            self._put_back(case)
            return
        looks = []
        for look in case.looks:
            if look.new is not None and self._volumes.is_root(look.path):
                self.teller.tell_root(look)
            elif look.status != p.HIDDEN and self._is_covered(look):
                looks.append(look)
                continue
            self._finish(look)
        self._start(looks, find_moves(looks, self._index.holds_below) if len(looks) > 1 else [])

    def _start(self, looks: list[Look], chains: list[list[Look]]) -> None:
        cases = split(looks, chains)
        for case in cases:
            for look in case.looks:
                look.dirty.case = case
        for look in looks if len(cases) > 1 else ():
            # From here on each part goes its own way, and one that is put back must not wait for the others.
            if look.dirty.links and not look.dirty.stale:
                own = look.dirty.case
                look.dirty.links -= {
                    it for it in look.dirty.links if it.case not in (None, own) and not it.stale
                }
        for case in cases:
            self._tell_in_turn(case)

    def _is_outdated(self, case: Case) -> bool:
        return not (case.overdue or case.is_bound) and any(look.dirty.stale for look in case.looks)

    def _tell_in_turn(self, case: Case) -> None:
        if case.is_over:
            return
        if self._is_outdated(case):
            self._put_back(case)
        elif blocker := self._order.blocker(case):
            self._wait(case, blocker)
        elif self._order.fits(case):
            self._order.bind_children(case)
            self.teller.tell(case.looks, case.is_chain)
            self._finish_case(case)
        elif any(self._volumes.holds_lost(it.path) or it.dirty.failures > MAX_FAILURES for it in case.looks):
            # What cannot be read has not been deleted, nor has its folder. A later pass tries again.
            self._finish_case(case)
        else:
            for look in case.looks:
                self._postpone(look.dirty)
            self._put_back(case)

    def _wait(self, case: Case, blocker: Dirty) -> None:
        for look in case.looks if case.is_chain and not case.has_waited else ():
            # A folder that moves waits only until the moves out of it are certain.
            self._pending.wake_waiters(look.dirty)
        case.blocker, case.has_waited = blocker, True
        blocker.waiters = blocker.waiters or []
        blocker.waiters.append(case)
        if stuck := self._order.deadlocked(case):
            stuck.is_over, stuck.blocker = True, None
            if stuck.is_chain:
                self._start(stuck.looks, [])
            else:
                self._put_back(stuck)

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

    def _put_back(self, case: Case) -> None:
        case.is_over, case.blocker = True, None
        for look in case.looks:
            dirty = look.dirty
            self.teller.record_read(look)
            if look.status == p.RETRY:
                self._postpone(dirty)
                most = MAX_FAILURES_WHILE_HELD if look.value in HELD else MAX_FAILURES
                dirty.flags |= p.LAST_TRY if dirty.failures >= most else 0
            elif look.status in (p.OPEN, p.UNSETTLED) and not dirty.stale:
                self._wait_for_writer(look)
            self._pending.release(dirty)

    def _postpone(self, dirty: Dirty) -> None:
        dirty.failures += 1
        dirty.not_before = self._pending.now + min(FIRST_PAUSE_SECONDS * 2**dirty.failures, MAX_PAUSE_SECONDS)

    def _wait_for_writer(self, look: Look) -> None:
        dirty, pending = look.dirty, self._pending
        has_events = look.place is not None and self._has_events(look.place[0])
        if look.status == p.OPEN and has_events:
            dirty.held_open, dirty.may_be_closed, dirty.due = True, bool(look.value), math.inf
            if look.value and look.old is None and dirty.origin is None:
                look.new = Entry._make(look.value)
                dirty.guess, dirty.guess_has_left, dirty.opens = look, False, 0
        else:
            pause = pending.settle_seconds if has_events else self.poll_seconds
            dirty.due = pending.now + (0 if self.impatient else pause)
            if look.status == p.UNSETTLED:
                dirty.quiet_at = dirty.due
        if look.status == p.OPEN:
            # A recording that is in progress must not keep a run from being ready.
            pending.excuse(dirty)
        if look.old is None:
            pending.peek_soon(dirty)

    def _finish_case(self, case: Case) -> None:
        case.is_over, case.blocker = True, None
        for look in case.looks:
            self._finish(look)

    def _finish(self, look: Look) -> None:
        dirty, pending = look.dirty, self._pending
        self.teller.record_read(look)
        if look.status == p.HIDDEN and self._volumes.is_reachable(parent := dirty.folder):
            # A folder above it is unreadable, and that is an event of its own.
            if parent not in self._volumes.roots and parent not in self._index.unreadable:
                pending.mark(parent, dirty.source)
        elif look.new is None and self.unlistable:
            self.unlistable.pop(look.path, None)
        elif look.is_folder and dirty.gone and not dirty.stale:
            # The hints said that it had left, as they do in an exchange, and so its watches are gone.
            self._explore(look.path)
        if not dirty.stale:
            pending.resolve(dirty)
            return
        # It has been told although it goes on changing: its wait starts again.
        pending.excuse(dirty)
        pending.wake_waiters(dirty)
        if not dirty.away and dirty.origin is None and not dirty.gone:
            pending.detach(dirty)
        dirty.first, dirty.via, dirty.source = pending.now, None, "event"
        dirty.peek_at = pending.now + PEEK_SECONDS
        dirty.births, dirty.spared = max(0, dirty.births - look.births), False
        # The look may have seen the writes that were reported while it went on.
        dirty.written, dirty.failures, dirty.rounds = False, 0, dirty.rounds + 1
        dirty.flags &= ~p.LAST_TRY
        dirty.guess, dirty.was_written = None, False
        pending.release(dirty)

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
