"""The facts that rules name under `when`, as far as they follow from a file's entries."""

import stat
from typing import NamedTuple

from compsuite.records.entry import APPEND_ONLY, CONTENT_FACTS, IMMUTABLE, UNTRUSTED_CTIME, Entry

_NOTABLE_BITS = stat.S_IWOTH | stat.S_ISUID | stat.S_ISGID


class ReadDetails(NamedTuple):
    """What the read of an already recorded file showed, beyond its new entry."""

    prefix_hashes: tuple[bytes, ...] = ()
    """The hash of its first bytes, for each size that it was recorded with."""
    mtime_equals_ctime: bool = False
    """Whether the mtime equals the ctime, as it does after a write but not after a `touch -d`."""


def entry_facts(entry: Entry) -> tuple[str, ...]:
    """The facts of a single entry. They need no read, so they also hold for a moved or deleted file."""
    mode = entry.mode
    if not (entry.content or entry.capability or mode & _NOTABLE_BITS):
        return ()
    facts = [CONTENT_FACTS[entry.content]] if entry.content else []
    if mode & stat.S_IWOTH and not stat.S_ISLNK(mode):
        facts.append("world-writable")
    if mode & (stat.S_ISUID | stat.S_ISGID) and stat.S_ISREG(mode):
        facts.append("setuid")
    if entry.capability:
        facts.append("capability")
    return tuple(facts)


def creation_facts(entry: Entry) -> tuple[str, ...]:
    """The facts of a `created` event, beyond those of its entry."""
    return ("new-capability",) if entry.capability else ()


def deletion_facts(entry: Entry) -> tuple[str, ...]:
    """The facts of a `deleted` event, beyond those of its entry.

    An immutable or append-only file cannot be deleted, so its flag must have been removed first.
    """
    return ("flag-removed",) if entry.flags else ()


def modification_facts(old: Entry, new: Entry, changed: list[str], details: ReadDetails) -> tuple[str, ...]:
    """The facts of a `modified` event, beyond those of its new entry."""
    facts = _content_facts(old, new, details) if new.type == "file" and "content" in changed else ()
    if _was_flag_removed(old, new, changed, "rewritten" in facts):
        facts += ("flag-removed",)
    # An entry from version 0.1.0 has no capability, but its hash of the attributes covers one.
    if new.capability and new.capability != old.capability and new.xattrs != old.xattrs:
        facts += ("new-capability",)
    return facts + history_facts(old)


def history_facts(old: Entry) -> tuple[str, ...]:
    """The facts of a `modified` or `moved` event that follow from the entry before it alone."""
    return ("was-complete",) if old.type == "file" and not old.is_growing else ()


def _was_flag_removed(old: Entry, new: Entry, changed: list[str], is_rewritten: bool) -> bool:
    """Whether a flag is gone, or has been gone for a moment: a change was made that it forbids."""
    if not old.flags or new.flags is None:
        return False
    if old.flags & ~new.flags or (old.flags & APPEND_ONLY and is_rewritten):
        return True
    # The entry of a file that was being written may have been out of date as soon as it was made.
    return bool(
        old.flags & IMMUTABLE and not old.is_growing and set(changed) - {"flags", "access", "written"}
    )


def _content_facts(old: Entry, new: Entry, details: ReadDetails) -> tuple[str, ...]:
    """The facts of a change to a regular file's content: `rewritten` and `backdated`."""
    facts: tuple[str, ...] = ()
    if _is_rewritten(old, new, details):
        facts += ("rewritten",)
    # A file that was read in the tick of its last write may be written again in that tick.
    same_tick = (
        old.ctime_ns == UNTRUSTED_CTIME and new.mtime_ns == old.mtime_ns and details.mtime_equals_ctime
    )
    # An unreadable file's entry has its latest mtime but its old hash. So when it can be read again, new
    # content with the same mtime is no sign of backdating.
    if new.mtime_ns <= old.mtime_ns and not same_tick and not old.unreadable:
        facts += ("backdated",)
    return facts


def was_appended_to(old: Entry, details: ReadDetails) -> bool:
    """Whether the file still starts with all the bytes that are recorded."""
    return old.size > 0 and old.sha256 in details.prefix_hashes


def _is_rewritten(old: Entry, new: Entry, details: ReadDetails) -> bool:
    if old.sha256 is None or new.sha256 is None or new.unreadable:
        return new.size < old.size
    return old.size > 0 and not was_appended_to(old, details)
