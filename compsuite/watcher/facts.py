"""The facts that rules name under `when`, as far as they follow from entries."""

import stat
from typing import NamedTuple

from compsuite.records.entry import CONTENT_FACTS, UNTRUSTED_CTIME, Entry

_NOTABLE_BITS = stat.S_IWOTH | stat.S_ISUID | stat.S_ISGID


class Continuity(NamedTuple):
    """What the read of a file that was recorded before showed, beyond its entry."""

    starts: tuple[bytes, ...] = ()
    """The hash of its first bytes, for each size that it was recorded with."""
    stamped: bool = False
    """Whether its mtime equals its ctime, as after a write and unlike after a `touch -d`."""


def standing_facts(entry: Entry) -> tuple[str, ...]:
    """They need no read, so they also hold for a file that is moved, and for one that is gone."""
    mode = entry.mode
    if not (entry.content or mode & _NOTABLE_BITS):
        return ()
    facts = [CONTENT_FACTS[entry.content]] if entry.content else []
    if mode & stat.S_IWOTH and not stat.S_ISLNK(mode):
        facts.append("world-writable")
    if mode & (stat.S_ISUID | stat.S_ISGID) and stat.S_ISREG(mode):
        facts.append("setuid")
    return tuple(facts)


def change_facts(old: Entry, new: Entry, seen: Continuity) -> tuple[str, ...]:
    """For a regular file whose content has changed."""
    facts: tuple[str, ...] = ()
    if _is_rewritten(old, new, seen):
        facts += ("rewritten",)
    # A file that was read in the tick of its last write may be written again in that tick.
    same_tick = old.ctime_ns == UNTRUSTED_CTIME and new.mtime_ns == old.mtime_ns and seen.stamped
    # While a file is unreadable its mtime is followed, and its content is only caught up with later.
    if new.mtime_ns <= old.mtime_ns and not same_tick and not old.unreadable:
        facts += ("backdated",)
    return facts


def was_appended_to(old: Entry, seen: Continuity) -> bool:
    return old.size > 0 and old.sha256 in seen.starts


def _is_rewritten(old: Entry, new: Entry, seen: Continuity) -> bool:
    if old.sha256 is None or new.sha256 is None or new.unreadable:
        return new.size < old.size
    return old.size > 0 and not was_appended_to(old, seen)
