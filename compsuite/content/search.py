"""Finding signed records in the ledger, newest first.

Most questions are about the last few days, and most days do not mention a given file. So each day is first
searched for a text, and only a day that has it is read with its chain and its signatures.
"""

import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property

from compsuite.errors import CannotWork
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.reader import TRUST_FIRST_LINE, read_commits
from compsuite.provenance.search import blocks
from compsuite.query.folder import last_pruned_day
from compsuite.query.lines import Notices
from compsuite.records import layout
from compsuite.records.fields import Record
from compsuite.records.record import Position
from compsuite.state.load import WithIndex, load_state
from compsuite.state.state import State

Place = tuple[str, int, int]
"""Where a record is: its day, its commit's number, and its `seq`. Places compare in the ledger's order."""
START: Place = ("", 0, 0)
END: Place = ("9", 0, 0)


def base_state(folder: LogFolder, keys: Sequence[str] | None, reads: list[Record]) -> State:
    """The state at the end of the pruned days. It is empty if there are none."""
    if (day := last_pruned_day(folder)) is None:
        return State()
    loaded = load_state(folder, keys, at=0, index=WithIndex.ONLY, reads=reads)
    if loaded.snapshot != (name := layout.base_name(day)):
        raise CannotWork(f"{folder / name} is not the file that the ledger records. Run `compsuite verify`.")
    return loaded.state


class LedgerSearch:
    """Searches one log folder. Without `keys`, a valid signature by any key is accepted."""

    def __init__(self, folder: LogFolder, keys: Sequence[str] | None, notices: Notices) -> None:
        self.folder = folder
        self._keys = keys
        self._notices = notices

    @cached_property
    def base(self) -> State:
        return base_state(self.folder, self._keys, [])

    def find(
        self,
        text: bytes,
        verbs: Collection[str],
        is_wanted: Callable[[Record], bool],
        after: Place = START,
        before: Place = END,
    ) -> Iterator[tuple[Place, Record]]:
        """The wanted records between two places, newest first. The line of each must hold the `text`."""
        pruned = last_pruned_day(self.folder) or ""
        for day in reversed(self.folder.ledger_days()):
            if day > pruned and after[0] <= day <= before[0] and self._mentions(day, text):
                found = self._read_day(day, verbs, is_wanted)
                yield from ((place, record) for place, record in reversed(found) if after < place < before)

    def _mentions(self, day: str, text: bytes) -> bool:
        try:
            with self.folder.open_day(layout.ledger_name(day)) as file:
                return any(text in block for block, _ in blocks(file))
        except (OSError, EOFError, zlib.error):
            return True  # Reading the day reports the damage.

    def _read_day(
        self, day: str, verbs: Collection[str], is_wanted: Callable[[Record], bool]
    ) -> list[tuple[Place, Record]]:
        reader = read_commits(
            self.folder,
            self._keys,
            start=Position(day),
            until=day,
            verbs=verbs,
            look_back_bytes=TRUST_FIRST_LINE,
            skip_unreadable=True,
        )
        found = [
            ((day, commit.end.commit, record["seq"]), record)
            for commit in reader
            for record in commit.records
            if record["verb"] in verbs and is_wanted(record)
        ]
        for bad_day, number, problem in reader.bad_lines:
            self._notices.damage(
                self.folder / self.folder.stored_name(layout.ledger_name(bad_day)), number, problem
            )
        return found
