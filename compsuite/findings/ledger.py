"""The ledger as the tests of criteria and the standing audit see it."""

from collections.abc import Iterator
from typing import NamedTuple

from compsuite.provenance.folder import LogFolder
from compsuite.records.events import file_event
from compsuite.records.fields import Event, Record
from compsuite.records.record import Commit, Position
from compsuite.records.text import get_name


class LedgerView(NamedTuple):
    """The authentic commits up to `head`. Those that a running daemon has added since are left out.

    It holds plain values only, so that it can be handed to a subprocess.
    """

    logs: str
    trusted: list[str] | None
    """The public keys. With None, a valid signature by any key is accepted."""
    head: Position

    def commits(self, after: Position) -> Iterator[tuple[Position, Commit]]:
        """Each commit after a position, with the position just before it.

        If the position's day was pruned, they begin with the oldest day that is left.
        """
        # Imported late: loading the cryptography library takes longer than most tests of criteria do.
        from compsuite.provenance.reader import TRUST_FIRST_LINE, read_commits

        folder = LogFolder(self.logs)
        first_day = min(folder.ledger_days(), default="")
        before = after if after.day >= first_day else Position(first_day)
        look_back = 0 if before.commit else TRUST_FIRST_LINE
        commits = read_commits(
            folder, self.trusted, start=before, until=self.head.commit, look_back_bytes=look_back
        )
        for commit in commits:
            yield before, commit
            before = commit.end

    def errors(self, after: Position) -> Iterator[tuple[Record, Event | None]]:
        """Yield the CLASSIFY record of each Error after a position, with None for its earlier state."""
        for _, commit in self.commits(after):
            yield from ((record, None) for record in commit.records if _is_error(record))

    def errors_with_earlier_state(
        self, after: Position, reads: list[Record]
    ) -> Iterator[tuple[Record, Event | None]]:
        """Yield each Error after a position, with what was recorded at its path just before it, if anything.

        This rebuilds the index of that time, which is slow. `reads` gets a READ record for each snapshot.
        """
        from compsuite.state.load import WithIndex, load_state

        folder = LogFolder(self.logs)
        state = load_state(folder, self.trusted, at=after.commit, index=WithIndex.ONLY, reads=reads).state
        deleted: Event = {}
        for _, commit in self.commits(after):
            for record in commit.records:
                if _is_error(record):
                    entry = state.index.entry(get_name(record, "target"))
                    # A move onto a recorded file directly follows that file's `deleted`.
                    replaced = deleted if deleted.get("path") == record["target"] else None
                    yield record, file_event("", "", "", entry) if entry else replaced
                if record["verb"] == "CLASSIFY" and record["event"]["event"] == "deleted":
                    deleted = record["event"]
                state.apply_uncommitted(record)


def _is_error(record: Record) -> bool:
    return record["severity"] == "Error" and record["verb"] == "CLASSIFY"
