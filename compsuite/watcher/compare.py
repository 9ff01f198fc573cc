"""How what was found at some paths differs from what was recorded there: changes and moves."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from compsuite.paths.tree import is_within
from compsuite.records.entry import Entry
from compsuite.records.record import Record
from compsuite.watcher.facts import Continuity, was_appended_to
from compsuite.watcher.pending_queue import Dirty

_NONE_KNOWN: Mapping[bytes, Entry] = {}
_NO_CONTINUITY = Continuity()


class Look:
    """One claimed path: its entry in the index, and on the disk."""

    place: tuple[str, str] | None = None
    """Its root and its volume, when the volumes had had so many `remounts`."""
    remounts = 0
    is_caseless = False
    """Whether its folder ignores letter case."""
    value: Any = None
    """That of the worker's result."""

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
    def was_folder(self) -> bool:
        return self.old is not None and self.old.type == "dir"

    @property
    def is_folder(self) -> bool:
        return self.new is not None and self.new.type == "dir"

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
    """Chains of renames, last name first. A cycle has no last name. It is left out, as changes in place,
    unless a file in it has taken a folder's name: it is cut there, so that the folder is still moved."""
    by_path = {look.path: look for look in looks}
    # The hints of an exchange are those of a rename there and back, and so name no origin.
    vanished = {
        it.old.inode: it for it in looks if it.old and it.old.is_new and not (it.new or it.was_folder)
    }
    came_from: dict[Look, Look] = {}
    taken: set[Look] = set()
    for target in looks:
        source = by_path.get(target.dirty.origin or "")
        if source is None and target.old and target.new and target.dirty.links:
            source = vanished.get(target.new.inode)
        if source and source not in taken and _is_move(source, target):
            came_from[target] = source
            taken.add(source)
    for target in [look for look in came_from if look.was_folder and not look.is_folder]:
        if _is_in_cycle(target, came_from):
            taken.remove(came_from.pop(target))
    chains = []
    for last in sorted(came_from.keys() - taken, key=lambda look: look.path):
        chain = [last]
        while chain[-1] in came_from:
            chain.append(came_from[chain[-1]])
        # Deleting a folder to make way would also take the files that have already moved into it.
        if not (last.was_folder and holds_below(last.path)) and not _nests(chain):
            chains.append(chain)
    return chains


def is_rotation(old_path: str, new_path: str) -> bool:
    """Whether a rename is a step of a log's rotation: `app.log` to `app.log.1`, or `a.1.gz` to `a.2.gz`."""
    if not (numbered := re.fullmatch(r"(?s)(.*)\.([0-9]{1,9})((?:\.(?:gz|bz2|xz|zst))?)", new_path)):
        return False
    name, number, packed = numbered[1], int(numbered[2]), numbered[3]
    return old_path == f"{name}.{number - 1}{packed}" or (number <= 1 and old_path == name + packed)


def _is_in_cycle(start: Look, came_from: dict[Look, Look]) -> bool:
    look = came_from.get(start)
    while look is not None and look is not start:
        look = came_from.get(look)
    return look is start


def _nests(chain: list[Look]) -> bool:
    """Whether one name of the chain lies below another. No order of moves leads there."""
    folders = [look.path for look in chain if look.was_folder or look.is_folder]
    return any(look.path != folder and is_within(look.path, folder) for folder in folders for look in chain)


def _same_thing(old: Entry, new: Entry) -> bool:
    return old.inode == new.inode and old.type == new.type


def _is_move(source: Look, target: Look) -> bool:
    old, new = source.old, target.new
    if not (old and new and _same_thing(old, new)) or source.holds_the_same or target.holds_the_same:
        return False
    # Inode numbers are reused at once, so without a rename seen, it must also have kept its bytes.
    unchanged = old.mtime_ns == new.mtime_ns and "content" not in changes(old, new)
    grown = new.size > old.size and was_appended_to(old, target.continuity)
    # In a copy of a tree the inode numbers are dealt out anew, and a file may get its twin's.
    is_as_recorded = target.old is not None and target.old.type == new.type and not changes(target.old, new)
    return target.dirty.proven or ((unchanged or grown) and not is_as_recorded)
