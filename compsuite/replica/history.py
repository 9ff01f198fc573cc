"""Reading one history of a host: its objects in order, the ledger in them, and the state that it leads to.

Anyone with the host's credentials may have written the objects, so nothing in them is trusted before the
verifier has passed it.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import orjson

from compsuite.records import layout
from compsuite.records.record import MALFORMED, Commit, Position
from compsuite.records.replica import day_of_file, object_key
from compsuite.records.shapes import reject_malformed
from compsuite.records.times import SECOND_NS, seconds_of, timestamp
from compsuite.replica.objects import BadObject, Part, unpack
from compsuite.replica.store import StoredObject
from compsuite.state.codec import decode_state, encode_state
from compsuite.state.replica import calls_for_upload
from compsuite.state.state import State
from compsuite.verify import ChainCheck, CheckedCommit

MAX_FAULTS = 100
MAX_LATE_PERIODS = 1000
MAX_BASE_HEAD_BYTES = 64 << 20
# S3 refuses a request from a clock that is further off than this.
MAX_DELAY_SECONDS = 15 * 60


class Observer:
    """Is shown what a history is made of, as it is read."""

    def on_part(self, history: "History", stored: StoredObject, part: Part) -> None:
        """Called with each usable object, before its commits."""

    def on_commit(self, history: "History", commit: CheckedCommit) -> None:
        """Called with each authentic commit. `history.seen` is still that of the commit before."""


@dataclass
class Seen:
    """What has been read of a history, as plain data."""

    number: int = 0
    """The number of the last object."""
    stamp: str = ""
    """Its `listing_digest` alone, and in `digest` that of all objects."""
    digest: str = ""
    file: str = ""
    """The file of the last usable object."""
    seal: str = ""
    """The last authentic SEAL line, its time, the number of its object, and when the store got that."""
    ts: str = ""
    seal_object: int = 0
    stored: float = 0
    faults: list[list[Any]] = field(default_factory=list)
    """The number of each object that is missing, changed or unusable, and what was found."""
    late: list[list[Any]] = field(default_factory=list)
    """Each run of commits that was stored late: its first and last number, the first's own time, and the
    time at which the last was stored."""
    pruned_commit: int = 0
    """The number of the last commit that the base file stands for."""
    unsealed_base: str = ""
    """The base file's hash, until an authentic record is found that has it."""
    repeated: list[str] = field(default_factory=list)
    """Those of the `earlier_seals` that this history has too."""


def listing_digest(digest: str, stored: StoredObject) -> str:
    """Add an object to the digest of a listing, which changes if any object is added, changed or removed."""
    return hashlib.sha256(ascii((digest, stored.key, stored.stamp, stored.change)).encode()).hexdigest()


def store_time(seconds: float) -> str:
    return timestamp(int(seconds * SECOND_NS))


class History:
    """One chain of commits under a host's name. `saved` gives plain data from which a new one goes on."""

    def __init__(self, host: str, number: int, keys: Sequence[bytes], saved: Any = None) -> None:
        self.host, self.number = host, number
        self.seen = Seen(**saved["seen"]) if saved else Seen()
        self.chain = ChainCheck(keys, saved and saved["chain"])
        self.state = State()
        """The host's state, without the index of its files."""
        self.earlier_seals: set[str] = set()
        """The last SEAL line of each of the host's earlier histories."""
        self._base_head = bytearray()
        self._base_digest = hashlib.sha256()
        if saved:
            decode_state(saved["state"], saved["format"], self.state)

    def saved(self) -> dict[str, Any]:
        self.state.index.unreadable.clear()
        state = {"format": 1, "state": encode_state(self.state)}
        return {"seen": asdict(self.seen), "chain": self.chain.saved(), **state}

    @property
    def is_in_base(self) -> bool:
        """Whether it ends within the base file. It cannot be saved then."""
        return self.seen.file.startswith("base-")

    @property
    def last_key(self) -> str:
        return object_key(self.host, self.number, self.seen.number)

    def repeats(self, other: "History") -> bool:
        """Whether it has the last commit of an earlier history, whose gaps and damage then lose nothing."""
        return other.seen.seal in self.seen.repeated

    def add(self, number: int, stored: StoredObject, content: bytes | BadObject, observer: Observer) -> None:
        """Take the next object that the store lists. `content` is its bytes, or why it was not read."""
        seen = self.seen
        if number > seen.number + 1:
            more = f", with the {number - seen.number - 2} after it" if number > seen.number + 2 else ""
            self._fault(seen.number + 1, f"is missing{more}")
        seen.number, seen.stamp = number, listing_digest("", stored)
        seen.digest = listing_digest(seen.digest, stored)
        if stored.change:
            self._fault(number, stored.change + "; its first version is used" * stored.is_readable)
        if not stored.is_readable:
            return
        try:
            part = self._next_part(content)
        except BadObject as error:
            self._fault(number, f"is not a host's object: {error}")
            return
        if self.is_in_base and not part.is_base:
            self._start_from_base(number)
        seen.file = part.file
        observer.on_part(self, stored, part)
        if part.is_base:
            self._base_digest.update(part.data)
            if self._base_head.count(b"\n") < 2 and len(self._base_head) < MAX_BASE_HEAD_BYTES:
                self._base_head += part.data
            return
        for commit in self.chain.check(stored.key, day_of_file(part.file), part.data):
            observer.on_commit(self, commit)
            self._apply(commit, stored)

    def _next_part(self, content: bytes | BadObject) -> Part:
        if isinstance(content, BadObject):
            raise content
        part, last = unpack(content), self.seen.file
        # A base file's name sorts before those of the ledger's days.
        if part.file < last or (part.is_base and last not in ("", part.file)):
            raise BadObject(f"it has a part of {part.file} after one of {last}")
        return part

    def _start_from_base(self, number: int) -> None:
        """Take the state from the base file. It is believed until the ledger fails to record its hash."""
        self.seen.unsealed_base = self._base_digest.hexdigest()
        try:
            first, second = (line.rstrip(b",") for line in self._base_head.split(b"\n", 2)[:2])
            header, state = orjson.loads(first + b"}"), State()
            decode_state(orjson.loads(second.removeprefix(b'"state":')), header["format"], state)
            self.chain.start_after(str(header["through"]["hash"]))
            self.state, self.seen.pruned_commit = state, int(header["through"]["commit"])
        except MALFORMED:
            self._fault(number - 1, "ends a base file that cannot be read")
        self._base_head = bytearray()

    def _apply(self, checked: CheckedCommit, stored: StoredObject) -> None:
        seen, seal = self.seen, checked.seal
        end = Position(day_of_file(seen.file), 0, checked.last_line, seal["commit"])
        commit = Commit(reject_malformed(checked.records), seal["ts"], end, len(checked.data), False)  # type: ignore[arg-type]
        try:
            self.state.replay(commit)
        except MALFORMED:
            self._fault(seen.number, "follows a base file whose state makes no sense")
            self.state = State()
        seen.ts = commit.ts
        seen.seal, seen.seal_object, seen.stored = checked.seal_line.decode(), seen.number, stored.time
        if seen.seal in self.earlier_seals:
            seen.repeated.append(seen.seal)
        for record in commit.records if seen.unsealed_base else ():
            is_base = record["verb"] == "WRITE" and record["target"].startswith(
                f"{layout.LEDGER_FOLDER}/base-"
            )
            if is_base and record["sha256"] == seen.unsealed_base:
                seen.unsealed_base = ""
        if stored.time - seconds_of(commit.ts) > MAX_DELAY_SECONDS:
            self._note_late(commit, store_time(stored.time))

    def _note_late(self, commit: Commit, stored: str) -> None:
        """Note a commit that the store got long after the time that it claims. Bookkeeping may wait."""
        late, number = self.seen.late, commit.end.commit
        if late and (late[-1][1] == number - 1 or len(late) == MAX_LATE_PERIODS):
            late[-1][1], late[-1][3] = number, stored
        elif calls_for_upload(commit):
            late.append([number, number, commit.ts, stored])

    def _fault(self, number: int, found: str) -> None:
        if len(self.seen.faults) < MAX_FAULTS:
            self.seen.faults.append([number, found])
