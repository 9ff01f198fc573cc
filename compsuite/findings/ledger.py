"""The ledger's authentic records from a position on, each with its place."""

from collections.abc import Iterator
from typing import NamedTuple

from compsuite.provenance.folder import LogFolder
from compsuite.records.record import Commit, Position, Record


class LedgerView(NamedTuple):
    """As it was at `head`. A live writer's later commits are left out."""

    logs: str
    trusted: list[str]
    head: Position

    def commits(self, after: Position) -> Iterator[tuple[Position, Commit]]:
        """Each with the position before it. If that day is pruned, from the first that is left."""
        # Imported late: the keys' library takes longer to load than most tests of criteria take.
        from compsuite.provenance.reader import CommitReader

        folder = LogFolder(self.logs)
        first = min(folder.ledger_days(), default="")
        after = after if after.day >= first else Position(first)
        # With a look back, the reader takes a day's first line on trust.
        for commit in CommitReader(folder, self.trusted, after, look_back_bytes=int(not after.commit)):
            if commit.end.commit > self.head.commit:
                return
            yield after, commit
            after = commit.end

    def errors(self, after: Position) -> Iterator[Record]:
        for _, commit in self.commits(after):
            yield from (r for r in commit.records if r["severity"] == "Error" and r["verb"] == "CLASSIFY")
