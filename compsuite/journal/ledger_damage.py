"""Finding damage in the ledger, at a start or under a running daemon, and reporting each place once."""

import hashlib
import itertools
import os
import zlib
from dataclasses import dataclass, field
from functools import partial

from compsuite.journal.commit import Journal, staged_file_record
from compsuite.journal.post_commit import PostCommitWrites
from compsuite.journal.recorder import Recorder
from compsuite.journal.torn_tail import Tail, find_tails, set_aside
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.reader import ChainBreak, CommitReader, read_commits
from compsuite.provenance.writing import discard
from compsuite.records import layout
from compsuite.records.fields import EventState
from compsuite.records.times import day_of
from compsuite.state.load import LOOK_BACK_BYTES
from compsuite.state.state import State

MAX_SEAL_BYTES = 1024
MAX_CAUSES_SHOWN = 3


@dataclass
class LedgerDamage:
    """What one `ledger-damaged` event reports."""

    causes: list[str] = field(default_factory=list)
    """What is wrong, in words."""
    breaks: list[str] = field(default_factory=list)
    """The places, as `DAY:OFFSET`. The state remembers them, so that they are not reported again."""
    days: dict[str, int] = field(default_factory=dict)
    """The length with which each changed ledger file was found."""
    lost: list[str] = field(default_factory=list)
    """If commits are known to be gone, the two times between which they were made. The verifier then fails on
    the event, as the chain may show no break."""


@dataclass
class LedgerInspector:
    """Compares the ledger's files with the state, sets foreign bytes aside, and raises `ledger-damaged`."""

    folder: LogFolder
    trusted: list[str]
    state: State
    journal: Journal
    post_commit: PostCommitWrites
    recorder: Recorder

    def inspect_again(self, ts: str) -> None:
        """Check the ledger's end again, after someone has changed its newest file or added a later one."""
        head = self.state.position
        reader = read_commits(self.folder, self.trusted, start=head, look_back_bytes=LOOK_BACK_BYTES)
        for _ in reader:
            pass
        damage = self.examine(reader, ts)
        if self._head_is_in_place(ts):
            for tail in find_tails(self.folder, head):
                damage.causes.append(self.queue_set_aside(tail))
        self.report(damage)
        self.post_commit.finish()

    def inspect_closed_days(self) -> None:
        """Check that the files of earlier days are there, with their recorded lengths."""
        damage = LedgerDamage()
        self._examine_closed_days(damage)
        self.report(damage)

    def examine(self, reader: CommitReader, ts: str) -> LedgerDamage:
        """Return the damage up to the last authentic SEAL. `reader` must have been read to its end."""
        head, damage = self.state.position, LedgerDamage()
        for place in reader.all_breaks():
            if place < (head.day, head.offset) and str(place) not in self.state.logs.known_breaks:
                damage.causes.append(f"the chain breaks at byte {place.offset} of day {place.day}")
                damage.breaks.append(str(place))
        for name in dict.fromkeys(map(layout.ledger_name, (head.day, self.journal.day_for(ts)))):
            if os.path.lexists(self.folder / name) and not self.folder.stat(name):
                self.post_commit.enqueue(partial(discard, self.folder / name))
                damage.causes.append(f"{name} was no regular file")
        if head.commit and not self._head_is_in_place(ts):
            name = layout.ledger_name(head.day)
            size = self.folder.size(name)
            damage.causes.append(f"commit {head.commit} is no longer where it was written in day {head.day}")
            # Also list where the next commit may start, so that its broken link is not reported as new
            # damage: at this file's end, a byte later if a newline must be added first, or in a new day's
            # file.
            damage.breaks += (str(ChainBreak(head.day, offset)) for offset in (size, size + 1))
            damage.breaks.append(str(ChainBreak(self.journal.day_for(ts), 0)))
            damage.days[head.day] = size
        self._examine_closed_days(damage)
        return damage

    def queue_set_aside(self, tail: Tail) -> str:
        """Record a tail's move to a torn file, and queue that move. Returns what is done, in words."""
        self.post_commit.enqueue(partial(set_aside, self.folder, tail))
        if not tail.content.size:
            return f"{tail.name} was empty"
        self.journal.add_urgent(staged_file_record(tail.torn_name, "torn", tail.content))
        return f"the {tail.content.size} bytes after the last authentic SEAL are now in {tail.torn_name}"

    def report(self, damage: LedgerDamage) -> None:
        """Raise `ledger-damaged`, if there is any damage."""
        if not damage.causes:
            return
        shown, more = damage.causes[:MAX_CAUSES_SHOWN], len(damage.causes) - MAX_CAUSES_SHOWN
        reason = "; ".join(shown + [f"and {more} more"] * (more > 0)) + ". Run `compsuite verify`"
        state: EventState = {"breaks": damage.breaks, "days": damage.days}
        if damage.lost:
            state["lost"] = damage.lost
        self.recorder.urgent_event("ledger-damaged", self.folder.path, reason, state=state)

    def report_chain_breaks(self, breaks: list[ChainBreak]) -> None:
        """Raise `ledger-damaged` for breaks that a job has found in earlier days."""
        causes = [f"the chain breaks in day {day}" for day in sorted({place.day for place in breaks})]
        self.report(LedgerDamage(causes, [str(place) for place in breaks]))

    def _examine_closed_days(self, damage: LedgerDamage) -> None:
        for (day, length), (following, _) in itertools.pairwise(
            sorted(self.state.logs.ledger_lengths.items())
        ):
            name = layout.ledger_name(day)
            found = self.folder.stat(name)
            size = found.st_size if found else 0
            if size != length and (found or not self.folder.stat(f"{name}.gz")):
                damage.causes.append(
                    f"day {day} has {size} bytes, not {length}" if found else f"day {day} is gone"
                )
                damage.breaks += (str(ChainBreak(day, min(size, length))), str(ChainBreak(following, 0)))
                damage.days[day] = size

    def _head_is_in_place(self, ts: str) -> bool:
        """Whether the last commit's SEAL is still where it was written."""
        head = self.state.position
        name = layout.ledger_name(head.day)
        # A day that was gzipped by hand can be read, but not added to.
        if not self.folder.stat(name) and (head.day >= day_of(ts) or not self.folder.stat(f"{name}.gz")):
            return False
        try:
            with self.folder.open_day(name) as file:
                start = file.seek(max(0, head.offset - MAX_SEAL_BYTES))
                data = file.read(head.offset - start)
        except (OSError, EOFError, zlib.error):
            return False
        return hashlib.sha256(data[data.rfind(b"\n", 0, -1) + 1 :]).hexdigest() == head.hash
