"""When the checkpoint, `.state.json`, is written. It saves the next start the replay of the whole ledger."""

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
from compsuite.timers import Backoff

MIN_REPLAY_BYTES = 4 << 20
# A busy daemon multiplies the replay threshold by this, since a checkpoint blocks the loop.
BUSY_FACTOR = 8
# A stop divides the threshold by this, since blocking then delays nothing.
STOP_DIVISOR = 16
RETRY_SECONDS = 300
_REASONS_TO_WRITE = {
    ("CLASSIFY", "ledger-damaged"),
    ("CLASSIFY", "checkpoint-damaged"),
    ("CLASSIFY", "checkpoint-missing"),
    ("RETAIN", "prune"),
}


class CheckpointScheduler:
    """Decides when a checkpoint is due, and stages it."""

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
        self._is_urgent = state.logs.checkpoint_reported
        self._retry = Backoff(clock, RETRY_SECONDS)
        journal.listeners.append(self._on_commit)

    def is_due(self, idle: bool, ready: bool) -> bool:
        """Whether to write a checkpoint now.

        `idle` is whether no change is waiting, and `ready` whether the first scan has ended.
        """
        if not self._retry.is_due:
            return False
        first = idle and self._state.logs.checkpoint is None
        return self._is_urgent or (ready and (first or self._saves_enough(1 if idle else BUSY_FACTOR)))

    def is_due_at_stop(self) -> bool:
        unsaved = self._state.index_is_unsaved or self._state.logs.checkpoint is None
        return self._is_urgent or unsaved or self._saves_enough(1 / STOP_DIVISOR)

    def write(self) -> None:
        """Stage the checkpoint. Call it only with an empty journal, when the state is the last commit's."""
        try:
            # This is checked now, since a rename that fails after its commit would stop all recording.
            if os.path.isdir(self._path):
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
            self._post_commit.sync()
            record = self._journal.stage_file(layout.CHECKPOINT, "checkpoint", snapshot_lines(self._state))
            self._is_urgent = False
        except OSError as error:
            # The ledger can do without it, so the recording goes on.
            record = new_record("WRITE", layout.CHECKPOINT, "checkpoint") | {"error": describe(error)}
            self._retry.failed()
        self._journal.add(record)

    def _saves_enough(self, factor: float) -> bool:
        """Whether the replay that a checkpoint saves is `factor` times the usual threshold."""
        return self._state.replay_bytes > factor * max(
            MIN_REPLAY_BYTES, 2 * self._state.logs.checkpoint_bytes
        )

    def _on_commit(self, commit: Commit) -> None:
        # A damaged or pruned ledger may no longer lead from the old checkpoint to the state in memory.
        self._is_urgent |= any((r["verb"], r["detail"]) in _REASONS_TO_WRITE for r in commit.notable.values())
