"""The facts that rules name under `when`, as far as they follow from a file's entries."""

import stat
from typing import NamedTuple

from compsuite.records.entry import CONTENT_FACTS, UNTRUSTED_CTIME, Entry

_NOTABLE_BITS = stat.S_IWOTH | stat.S_ISUID | stat.S_ISGID


class ReadDetails(NamedTuple):
    """What the read of an already recorded file showed, beyond its new entry."""

    prefix_hashes: tuple[bytes, ...] = ()
    """The hash of its first bytes, for each size that it was recorded with."""
    mtime_equals_ctime: bool = False
    """That is so after a write, and not after a `touch -d`."""


def entry_facts(entry: Entry) -> tuple[str, ...]:
    """The facts of a single entry. They need no read, so they also hold for a moved or deleted file."""
    mode = entry.mode
    if not (entry.content or mode & _NOTABLE_BITS):
        return ()
    facts = [CONTENT_FACTS[entry.content]] if entry.content else []
    if mode & stat.S_IWOTH and not stat.S_ISLNK(mode):
        facts.append("world-writable")
    if mode & (stat.S_ISUID | stat.S_ISGID) and stat.S_ISREG(mode):
        facts.append("setuid")
    return tuple(facts)


def change_facts(old: Entry, new: Entry, details: ReadDetails) -> tuple[str, ...]:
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
