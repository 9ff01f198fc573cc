"""When a checkpoint is worth its writing."""

import errno
import os
from collections.abc import Callable

from compsuite.errors import describe
from compsuite.journal.commit import Journal
from compsuite.journal.post_commit import PostCommitWrites
from compsuite.provenance.folder import LogFolder
from compsuite.records import layout
from compsuite.records.record import Commit, new_record
from compsuite.state.snapshot import snapshot_lines
from compsuite.state.state import State

MIN_REPLAY_BYTES = 4 << 20
# A busy daemon puts it off for this much longer, since the loop stands still while it is written.
BUSY_FACTOR = 8
# At a stop with an unchanged index, it has only the next start's time to save.
STOP_DIVISOR = 16
RETRY_SECONDS = 300
_REASONS_TO_WRITE = {
    ("CLASSIFY", "ledger-damaged"),
    ("CLASSIFY", "checkpoint-damaged"),
    ("CLASSIFY", "checkpoint-missing"),
    ("RETAIN", "prune"),
}


class CheckpointScheduler:
    def __init__(
        self,
        folder: LogFolder,
        state: State,
        journal: Journal,
        post_commit: PostCommitWrites,
        clock: Callable[[], float],
    ) -> None:
        self._path = folder / layout.CHECKPOINT
        self._state = state
        self._journal = journal
        self._post_commit = post_commit
        self._clock = clock
        self._is_urgent = state.logs.checkpoint_reported
        self._not_before = 0.0
        journal.listeners.append(self._committed)

    def is_due(self, idle: bool, ready: bool) -> bool:
        if self._clock() < self._not_before:
            return False
        first = idle and self._state.logs.checkpoint is None
        return self._is_urgent or (ready and (first or self._outweighs(1 if idle else BUSY_FACTOR)))

    def is_due_at_stop(self) -> bool:
        unsaved = self._state.unsaved or self._state.logs.checkpoint is None
        return self._is_urgent or unsaved or self._outweighs(1 / STOP_DIVISOR)

    def write(self) -> None:
        """Call it only with an empty journal, when the state is exactly that of the last commit."""
        try:
            # Once committed, the rename is owed, and nothing else is recorded until it works.
            if os.path.isdir(self._path):
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
            self._post_commit.sync()
            record = self._journal.stage_file(layout.CHECKPOINT, "checkpoint", snapshot_lines(self._state))
            self._is_urgent = False
        except OSError as error:
            # The ledger can do without it, so the recording goes on.
            record = new_record("WRITE", layout.CHECKPOINT, "checkpoint") | {"error": describe(error)}
            self._not_before = self._clock() + RETRY_SECONDS
        self._journal.add(record)

    def _outweighs(self, factor: float) -> bool:
        return self._state.replay_bytes > factor * max(
            MIN_REPLAY_BYTES, 2 * self._state.logs.checkpoint_bytes
        )

    def _committed(self, commit: Commit) -> None:
        # A damaged or pruned ledger may no longer lead from the old checkpoint to the state in memory.
        self._is_urgent |= any((r["verb"], r["detail"]) in _REASONS_TO_WRITE for r in commit.notable.values())
