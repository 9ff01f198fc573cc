"""Compares what was found on the disk with what is recorded: which attributes changed, and what moved."""

import re
from collections.abc import Callable

from compsuite.paths.tree import is_within
from compsuite.records.entry import UNTRUSTED_CTIME, Entry
from compsuite.watcher.facts import was_appended_to
from compsuite.watcher.probe import Probe, is_same_inode


def changes(old: Entry, new: Entry) -> list[str]:
    """The `changed` list of a `modified` event. What could not be read counts as unchanged."""
    is_file, both_read = new.type == "file", not (old.unreadable or new.unreadable)
    hashes = old.sha256 is not None, new.sha256 is not None
    differs = {
        "content": (is_file and old.size != new.size)
        or (all(hashes) and old.sha256 != new.sha256)
        or old.link_target != new.link_target,
        "mode": old.mode != new.mode,
        "owner": (old.uid, old.gid) != (new.uid, new.gid),
        "xattrs": both_read and old.xattrs != new.xattrs,
        "flags": old.flags != new.flags and None not in (old.flags, new.flags),
        "mtime": new.type != "dir" and old.mtime_ns != new.mtime_ns,
        # The same bytes gain or lose their hash when `max_hash_gib` changes.
        "access": old.unreadable != new.unreadable
        or (both_read and hashes[0] != hashes[1] and old.size == new.size),
    }
    return [name for name, found in differs.items() if found]


def changes_with_writes(probe: Probe, old: Entry, new: Entry) -> list[str]:
    """As `changes`, with `written` added for a file that was written to and then put back as it was."""
    changed, pending = changes(old, new), probe.pending
    # A hinted write may be the one that made the recorded version. A later write changes the ctime.
    is_later = old.ctime_ns != new.ctime_ns or old.ctime_ns == UNTRUSTED_CTIME
    was_written = pending.written and not probe.create_count and old.inode == new.inode
    was_written |= pending.recorded_file_written and probe.old is not None and probe.old.inode == old.inode
    shows_anyway = {"content", "mtime", "access"}.intersection(changed)
    if was_written and new.type == "file" and is_later and not shows_anyway:
        return [*changed, "written"]
    return changed


def find_moves(probes: list[Probe], holds_below: Callable[[str], bool]) -> list[list[Probe]]:
    """Find the chains of renames among linked probes.

    A chain lists the final destination first: `b -> c` and `a -> b` give `[c, b, a]`. A cycle has no final
    destination. It is left out, and so recorded as changes in place. But if a file in it has taken a folder's
    name, it is cut there, so that the folder is still moved.
    """
    by_path = {probe.path: probe for probe in probes}
    # RENAME_EXCHANGE gives the same hints as a rename there and back, so `origin` is unset. Match by inode.
    vanished = {
        it.old.inode: it for it in probes if it.old and it.old.is_new and not (it.new or it.was_folder)
    }
    came_from: dict[Probe, Probe] = {}
    taken: set[Probe] = set()
    for target in probes:
        source = by_path.get(target.pending.origin or "")
        if source is None and target.old and target.new and target.pending.links:
            source = vanished.get(target.new.inode)
        if source and source not in taken and _is_move(source, target):
            came_from[target] = source
            taken.add(source)
    for target in [probe for probe in came_from if probe.was_folder and not probe.is_folder]:
        if _is_in_cycle(target, came_from):
            taken.remove(came_from.pop(target))
    chains = []
    for last in sorted(came_from.keys() - taken, key=lambda probe: probe.path):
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
    name, number, suffix = numbered[1], int(numbered[2]), numbered[3]
    return old_path == f"{name}.{number - 1}{suffix}" or (number <= 1 and old_path == name + suffix)


def _is_in_cycle(start: Probe, came_from: dict[Probe, Probe]) -> bool:
    probe = came_from.get(start)
    while probe is not None and probe is not start:
        probe = came_from.get(probe)
    return probe is start


def _nests(chain: list[Probe]) -> bool:
    """Whether one name of the chain lies below another. No order of moves leads there."""
    folders = [probe.path for probe in chain if probe.was_folder or probe.is_folder]
    return any(
        probe.path != folder and is_within(probe.path, folder) for folder in folders for probe in chain
    )


def _is_move(source: Probe, target: Probe) -> bool:
    """Whether what is recorded at `source` is what was found at `target`."""
    old, new = source.old, target.new
    if not (old and new and is_same_inode(old, new)) or source.has_same_inode or target.has_same_inode:
        return False
    # Inode numbers are reused at once, so without a rename seen, it must also have kept its bytes.
    unchanged = old.mtime_ns == new.mtime_ns and "content" not in changes(old, new)
    grown = new.size > old.size and was_appended_to(old, target.details)
    # Copying a tree assigns new inode numbers, so a file may get the old inode of an identical file.
    is_as_recorded = target.old is not None and target.old.type == new.type and not changes(target.old, new)
    return target.pending.origin_is_proven or ((unchanged or grown) and not is_as_recorded)
