"""Groups failures by the damage that causes them, and matches that damage with the ledger's repair records.

Damage that cannot be undone has an id, which is a hash of exactly what was found. `repair` seals such ids in
an acknowledgement. Any further change gives another id, so an acknowledgement never covers it.
"""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from hashlib import sha256
from typing import NamedTuple


class DamageKind(StrEnum):
    """What was damaged, which decides whether and how it can be repaired."""

    LEDGER = "ledger"
    """Lines of the ledger were changed, added or removed."""
    LOST_COMMITS = "lost-commits"
    """The writer has recorded that commits were lost, although the chain shows no break."""
    ANCHOR = "anchor"
    """An anchor is not in the ledger."""
    LOG = "log"
    """An audit log or escalations.log is not what the ledger says. It can be written again."""
    CHANGED = "changed"
    """A whole file is not as it was written."""
    MISSING = "missing"
    """A whole file is gone, or the part of escalations.log whose records were pruned."""
    STRAY = "stray"
    """A file has no record."""


class DamageKey(NamedTuple):
    """Identifies one piece of damage. Its `id` is empty if it must be repaired and cannot be acknowledged."""

    kind: DamageKind
    file: str
    id: str = ""
    ts: str = ""
    """For an anchor, the time of its commit."""


def acknowledgeable(kind: DamageKind, file: str, *evidence: bytes | str) -> DamageKey:
    """The key of damage that can be acknowledged. docs/formats.md lists the evidence of each kind."""
    digest = sha256(kind.encode())
    for part in evidence:
        digest.update(b"\n")
        digest.update(part.encode(errors="surrogateescape") if isinstance(part, str) else part)
    return DamageKey(kind, file, digest.hexdigest())


class RepairNote(NamedTuple):
    """Who made a repair or an acknowledgement, when and why. `location` is its `file:line` in the ledger."""

    who: str
    ts: str
    reason: str
    location: str


@dataclass
class Damage:
    """One piece of damage, with the failures that it causes."""

    key: DamageKey
    description: str
    """Its first failure, in words."""
    counts: Counter[str] = field(default_factory=Counter)
    """How many failures it causes, by criterion."""
    acknowledgement: RepairNote | None = None
