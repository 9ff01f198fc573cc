"""Adding the ledger's next objects to the replica.

An object is stored only if its number is free. If the number is taken, that object is compared with the
ledger. Equal bytes are an upload that went unrecorded, as after a crash. Other bytes are the commits of a
clone, or those that this host had before a rollback. The ledger then starts a new history beside them.
"""

import hashlib
import time
from dataclasses import dataclass, field

from compsuite.errors import CompSuiteError, describe
from compsuite.records.replica import MAX_HISTORIES, Destination, Shipped, object_key
from compsuite.replica.objects import MAX_OBJECT_BYTES, BadObject, pack, unpack
from compsuite.replica.opening import open_store
from compsuite.replica.source import LedgerExtent, LedgerSource, PrunedBeforeShipped
from compsuite.replica.store import Credentials, Store, StoreError

# A round ends after this long, so that the progress on a long backlog is recorded as it is made.
ROUND_SECONDS = 1.0
MAX_OBJECTS_PER_ROUND = 200


@dataclass
class RoundOutcome:
    """What one round of shipping has done."""

    objects: list[tuple[Shipped, int]] = field(default_factory=list)
    """Each object that is now known to be in the replica, with its size."""
    is_complete: bool = False
    """Whether the replica now holds all that was asked for."""
    error: str = ""
    divergence: str = ""
    """How the replica differs from the ledger, which must go on in the `new_history`."""
    new_history: int = 0


class _Diverged(Exception):
    """The history in the replica is not this ledger's."""


class Shipper:
    """Ships to one destination, a round at a time."""

    def __init__(self, destination: Destination, credentials: Credentials | None) -> None:
        self._destination, self._credentials = destination, credentials
        self._opened: Store | None = None
        self._confirmed: Shipped | None = None
        """The last object that this process has stored or compared."""
        self._may_be_behind = True
        """Whether to look for an object before it is uploaded, which saves uploading it in vain."""

    @property
    def _store(self) -> Store:
        self._opened = self._opened or open_store(*self._destination[:2], self._credentials)
        return self._opened

    def ship(self, shipped: Shipped, has_moved: bool, extent: LedgerExtent) -> RoundOutcome:
        """Ship what follows `shipped`. With `has_moved`, that is about another destination."""
        outcome = RoundOutcome()
        try:
            try:
                is_first_round, source = self._confirmed is None, LedgerSource(extent)
                shipped = self._starting_point(shipped, has_moved)
                # A ledger is mended at a start, and the search reads up to two days of it.
                if is_first_round and source.can_fill_gap(shipped):
                    raise _Diverged(f"it lacks commits from {shipped.gap_day} on, which the ledger has again")
                self._add_objects(shipped, source, outcome)
            except _Diverged as error:
                outcome.new_history, outcome.divergence = (
                    self._free_history_after(shipped.history),
                    str(error),
                )
        except CompSuiteError as error:
            outcome.error = str(error)
        except OSError as error:
            outcome.error = f"{error.filename or extent.logs}: {describe(error)}"
        return outcome

    def _starting_point(self, shipped: Shipped, has_moved: bool) -> Shipped:
        """Check that the replica still has the last object, since a later one would be of no use without it.

        A new destination that has it is a copy of the old one. Any other gets the ledger from its start.
        """
        if shipped.number:
            key = self._key(shipped.history, shipped.number)
            if self._store.has(key) and (shipped == self._confirmed or self._hash_of(key) == shipped.sha256):
                self._confirmed = shipped
                return shipped
            if not has_moved:
                if not (self._store.is_remote or self._store.has(self._key(shipped.history, 1))):
                    raise StoreError(
                        f"{self._destination.url} lacks all that was shipped to it. Mount its volume, or set"
                        " another replica.url to ship the ledger again"
                    )
                raise _Diverged(f"its object {key}, which this host has shipped, is gone or has changed")
        elif shipped.history and not has_moved:
            return shipped
        return Shipped(history=max(1, self._free_history_after(0) - 1))

    def _add_objects(self, shipped: Shipped, source: LedgerSource, outcome: RoundOutcome) -> None:
        end = time.monotonic() + ROUND_SECONDS
        while time.monotonic() < end and len(outcome.objects) < MAX_OBJECTS_PER_ROUND:
            try:
                added = self._add_object(shipped, source)
            except PrunedBeforeShipped:
                cause = f"it ends at commit {shipped.commit}, and the next ones were pruned while it was off"
                raise _Diverged(cause) from None
            if added is None:
                outcome.is_complete = True
                return
            after, stored = added
            shipped = after._replace(number=shipped.number + 1, sha256=hashlib.sha256(stored).hexdigest())
            self._confirmed = shipped
            outcome.objects.append((shipped, len(stored)))

    def _add_object(self, shipped: Shipped, source: LedgerSource) -> tuple[Shipped, bytes] | None:
        """Make sure that the next object is this ledger's. Returns where it ends, and its bytes."""
        key = self._key(shipped.history, shipped.number + 1)
        if not (self._may_be_behind and self._store.has(key)):
            self._may_be_behind = False
            if (found := source.next_part(shipped)) is None:
                return None
            if self._store.put_new(key, stored := pack(found[0])):
                return found[1], stored
            self._may_be_behind = True
        stored = self._store.get(key, MAX_OBJECT_BYTES)
        try:
            if after := source.end_if_own(shipped, unpack(stored)):
                return after, stored
        except BadObject as error:
            raise _Diverged(f"its object {key} is not a host's: {error}") from None
        raise _Diverged(
            f"it has commits after number {shipped.commit} that this ledger lacks, from {key} on. This host"
            " was rolled back, or another one ships under its name"
        )

    def _free_history_after(self, taken: int) -> int:
        for history in range(taken + 1, MAX_HISTORIES + 1):
            if not self._store.has(self._key(history, 1)):
                return history
        raise StoreError(f"the replica has {MAX_HISTORIES} histories of this host. Set another replica.host")

    def _hash_of(self, key: str) -> str:
        return hashlib.sha256(self._store.get(key, MAX_OBJECT_BYTES)).hexdigest()

    def _key(self, history: int, number: int) -> str:
        return object_key(self._destination.host, history, number)
