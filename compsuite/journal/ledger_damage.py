"""Finding damage in the ledger, at a start or under a running daemon, and reporting each place once."""

import hashlib
import itertools
import os
import zlib
from dataclasses import dataclass, field
from functools import partial

from compsuite.journal.commit import Journal, file_record
from compsuite.journal.post_commit import PostCommitWrites
from compsuite.journal.recorder import Recorder
from compsuite.journal.torn_tail import Tail, find_tails, set_aside
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.reader import ChainBreak, CommitReader, read_commits
from compsuite.provenance.writing import discard
from compsuite.records import layout
from compsuite.records.times import day_of
from compsuite.state.load import LOOK_BACK_BYTES
from compsuite.state.state import State

MAX_SEAL_BYTES = 1024
MAX_CAUSES_SHOWN = 3


@dataclass
class Damage:
    causes: list[str] = field(default_factory=list)
    breaks: list[str] = field(default_factory=list)
    days: dict[str, int] = field(default_factory=dict)


@dataclass
class LedgerInspector:
    folder: LogFolder
    trusted: list[str]
    state: State
    journal: Journal
    post_commit: PostCommitWrites
    recorder: Recorder

    def inspect_again(self, ts: str) -> None:
        """The newest file has changed under the running daemon, or a later one has turned up."""
        head = self.state.position
        reader = read_commits(self.folder, self.trusted, start=head, look_back_bytes=LOOK_BACK_BYTES)
        for _ in reader:
            pass
        damage = self.examine(reader, ts)
        if self._head_is_in_place(ts):
            for tail in find_tails(self.folder, head):
                damage.causes.append(self.set_aside(tail))
        self.report(damage)
        self.post_commit.finish()

    def inspect_closed_days(self) -> None:
        damage = Damage()
        self._examine_closed_days(damage)
        self.report(damage)

    def examine(self, reader: CommitReader, ts: str) -> Damage:
        """The damage up to the last authentic SEAL, given a reader that has come to its end."""
        head, damage = self.state.position, Damage()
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
            # The next commit starts at one of these, as it ends an open line first.
            damage.breaks += (str(ChainBreak(head.day, offset)) for offset in (size, size + 1))
            damage.breaks.append(str(ChainBreak(self.journal.day_for(ts), 0)))
            damage.days[head.day] = size
        self._examine_closed_days(damage)
        return damage

    def set_aside(self, tail: Tail) -> str:
        """Returns what was done, in words."""
        self.post_commit.enqueue(partial(set_aside, self.folder, tail))
        if not tail.content.size:
            return f"{tail.name} was empty"
        self.journal.add_ahead(file_record(tail.torn_name, "torn", tail.content))
        return f"the {tail.content.size} bytes after the last authentic SEAL are now in {tail.torn_name}"

    def report(self, damage: Damage) -> None:
        if not damage.causes:
            return
        shown, more = damage.causes[:MAX_CAUSES_SHOWN], len(damage.causes) - MAX_CAUSES_SHOWN
        reason = "; ".join(shown + [f"and {more} more"] * (more > 0)) + ". Run `compsuite verify`"
        source = "scan" if self.journal.has_started else "startup"
        state = {"breaks": damage.breaks, "days": damage.days}
        self.recorder.add_ahead(
            self.recorder.draft("ledger-damaged", self.folder.path, reason, source, state=state)
        )

    def _examine_closed_days(self, damage: Damage) -> None:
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
