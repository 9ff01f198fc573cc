"""From what was recorded and what was found at some paths to the events that lead from one to the other."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

from compsuite.records.entry import Entry
from compsuite.records.events import file_event, state_of, transient_event
from compsuite.records.record import Record, new_record
from compsuite.records.text import put_name
from compsuite.records.times import SECOND_NS
from compsuite.watcher.facts import Continuity, change_facts, standing_facts, was_appended_to
from compsuite.watcher.output import Output
from compsuite.watcher.pending import Dirty

_NONE_KNOWN: Mapping[bytes, Entry] = {}
_NO_CONTINUITY = Continuity()


class Look:
    """One claimed path: its entry in the index, and on the disk."""

    def __init__(self, dirty: Dirty, old: Entry | None, flags: int) -> None:
        self.dirty = dirty
        self.path = dirty.path
        self.births = dirty.births
        self.flags = flags
        self.old = old
        self.known = _NONE_KNOWN
        """Entries that the file may be found to equal, by signature: its own, and that of its origin."""
        self.sizes: tuple[int, ...] = ()
        """Those that it and its origin are recorded with."""
        self.case: Any = None
        self.status: int | None = None
        self.new: Entry | None = None
        self.facts: tuple[str, ...] = ()
        self.error: str | None = None
        self.read: Record | None = None
        self.continuity = _NO_CONTINUITY

    @property
    def is_transient(self) -> bool:
        return self.old is None and self.new is None and self.births > 0

    @property
    def holds_the_same(self) -> bool:
        return self.old is not None and self.new is not None and _same_thing(self.old, self.new)


def changes(old: Entry, new: Entry) -> list[str]:
    """What a `modified` event lists. What could not be read has not changed."""
    is_file, both_read = new.type == "file", not (old.unreadable or new.unreadable)
    hashes = old.sha256 is not None, new.sha256 is not None
    differs = {
        "content": (is_file and old.size != new.size)
        or (all(hashes) and old.sha256 != new.sha256)
        or old.link_target != new.link_target,
        "mode": old.mode != new.mode,
        "owner": (old.uid, old.gid) != (new.uid, new.gid),
        "xattrs": both_read and old.xattrs != new.xattrs,
        "mtime": new.type != "dir" and old.mtime_ns != new.mtime_ns,
        # The same bytes gain or lose their hash when `max_hash_gib` changes.
        "access": old.unreadable != new.unreadable
        or (both_read and hashes[0] != hashes[1] and old.size == new.size),
    }
    return [name for name, found in differs.items() if found]


def find_moves(looks: list[Look], holds_below: Callable[[str], bool]) -> list[list[Look]]:
    """Chains of renames, last name first. A cycle has no last name, and so is left out."""
    by_path = {look.path: look for look in looks}
    came_from: dict[Look, Look] = {}
    taken: set[Look] = set()
    for target in looks:
        source = by_path.get(target.dirty.origin or "")
        if source and source not in taken and _is_move(source, target):
            came_from[target] = source
            taken.add(source)
    chains = []
    for last in sorted(came_from.keys() - taken, key=lambda look: look.path):
        chain = [last]
        while chain[-1] in came_from:
            chain.append(came_from[chain[-1]])
        # Deleting a folder to make way would also take the files that have already moved into it.
        if not (last.old and last.old.type == "dir" and holds_below(last.path)):
            chains.append(chain)
    return chains


def _same_thing(old: Entry, new: Entry) -> bool:
    return old.inode == new.inode and old.type == new.type


def _is_move(source: Look, target: Look) -> bool:
    old, new = source.old, target.new
    if not (old and new and _same_thing(old, new)) or source.holds_the_same or target.holds_the_same:
        return False
    # Inode numbers are reused at once, so without a rename seen, it must also have kept its bytes.
    unchanged = old.mtime_ns == new.mtime_ns and "content" not in changes(old, new)
    grown = new.size > old.size and was_appended_to(old, target.continuity)
    return target.dirty.proven or unchanged or grown


class Teller:
    def __init__(self, out: Output, is_baseline: Callable[[Dirty], bool]) -> None:
        self.now_seconds = 0
        self._out = out
        self._is_baseline = is_baseline

    def tell(self, looks: list[Look], chains: list[list[Look]]) -> None:
        """In an order in which each event can be applied to the tree that the earlier ones left."""
        if len(looks) == 1 and not looks[0].is_transient:
            self._in_place(looks[0])
            return
        looks = sorted(looks, key=lambda look: look.path)
        self.tell_transient([look.dirty for look in looks if look.is_transient])
        moving = {look for chain in chains for look in chain}
        staying = [look for look in looks if look not in moving]
        for look in staying:
            if look.old is None:
                self._in_place(look)
        for chain in chains:
            self._chain(chain)
        for look in reversed(staying):
            if look.old is not None:
                self._in_place(look)

    def tell_transient(self, by_path: list[Dirty]) -> None:
        for kind, order in (("created", by_path), ("deleted", by_path[::-1])):
            for dirty in order:
                event = transient_event(kind, dirty.path, dirty.source, dirty.born_folder)
                self._out.file_event(event, dirty.path, ("transient",), 0)

    def record_read(self, look: Look) -> None:
        if look.read is not None:
            self._out.record(look.read)
            look.read = None

    def _chain(self, chain: list[Look]) -> None:
        self._deleted(chain[0])
        for target, source in itertools.pairwise(chain):
            assert source.old is not None and target.new is not None
            new = _carried(source.old, target.new)
            changed = changes(source.old, new)
            # Told apart, so that a rename cannot hide a change from the rules on `modified`.
            self._emit("moved", target, source.old if changed else new, source.old, previous_path=source.path)
            if changed:
                self._emit("modified", target, new, source.old, changed=changed)
        self.created(chain[-1])

    def _in_place(self, look: Look) -> None:
        old, new = look.old, look.new
        if old is None or new is None or old.type != new.type:
            self._deleted(look)
            self.created(look)
        elif changed := changes(old, new := _carried(old, new)):
            self._emit("modified", look, new, old, changed=changed)
        elif new.inode != old.inode or (new.type != "dir" and new.ctime_ns != old.ctime_ns):
            look.read = look.read or new_record("SCAN", look.path, "restat")
            look.read["state"] = state_of(new)
        elif look.read is not None and look.read["detail"] == "content" and not new.unreadable:
            look.read["detail"] = "rehash"
        self.record_read(look)

    def _deleted(self, look: Look) -> None:
        if look.old is not None:
            event = file_event("deleted", look.path, look.dirty.source, look.old)
            self._out.file_event(
                event, look.path, standing_facts(look.old), self.now_seconds - look.old.since
            )

    def created(self, look: Look) -> None:
        if look.new is not None:
            self._emit("baseline" if self._is_baseline(look.dirty) else "created", look, look.new, None)

    def _emit(
        self,
        kind: str,
        look: Look,
        entry: Entry,
        old: Entry | None,
        changed: list[str] | None = None,
        previous_path: str | None = None,
    ) -> None:
        self.record_read(look)
        event = file_event(kind, look.path, look.dirty.source, entry)
        facts = look.facts + standing_facts(entry)
        if old is not None and changed:
            event["changed"] = changed
            if entry.type == "file":
                event["previous_sha256"] = old.sha256 and old.sha256.hex()
                if "content" in changed:
                    facts += change_facts(old, entry, look.continuity)
        if previous_path is not None:
            put_name(event, "previous_path", previous_path)
        elif look.dirty.via and look.dirty.via != look.path:
            put_name(event, "via", look.dirty.via)
        for fact in ("growing", "unhashed") if facts else ():
            if fact in facts:
                event[fact] = True
        if entry.unreadable:
            event["error"] = look.error or "it could not be read before, and was not tried again"
            facts += () if old and old.unreadable else ("unreadable",)
        state = event["state"] = state_of(entry)
        now = self.now_seconds
        if old is None:
            # An mtime in the future would keep a file young.
            born = entry.mtime_ns // SECOND_NS if kind == "baseline" else now
            state["since"] = born if born < now else now
        self._out.file_event(event, look.path, facts, now - state["since"])


def _carried(old: Entry, new: Entry) -> Entry:
    """The new entry, with what only the old one knows."""
    if new.unreadable:
        return new._replace(since=old.since, sha256=old.sha256, xattrs=old.xattrs, content=old.content)
    return new._replace(since=old.since)
