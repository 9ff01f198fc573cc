"""The writes that a commit, or a recovery, leaves owed. All are done before the next commit is made."""

import contextlib
import os
from collections import deque
from collections.abc import Callable
from functools import partial

from compsuite.provenance import write_file
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.writing import discard, publish, sync_path
from compsuite.records import layout
from compsuite.records.record import Commit, Record
from compsuite.state.logs import is_whole_file

# These bound what a start has to compare and repair after a crash.
MAX_UNSYNCED_BYTES = 16 << 20
MAX_UNSYNCED_COMMITS = 256


class PostCommitWrites:
    def __init__(self, folder: LogFolder) -> None:
        self._folder = folder
        self._owed: deque[Callable[[], object]] = deque()
        self._unsynced: set[str] = set()
        self._unsynced_bytes = 0
        self._unsynced_commits = 0
        self._begun_at: int | None = None

    @property
    def is_synced(self) -> bool:
        return not self._unsynced

    @property
    def wants_sync(self) -> bool:
        return self._unsynced_bytes > MAX_UNSYNCED_BYTES or self._unsynced_commits > MAX_UNSYNCED_COMMITS

    def enqueue(self, step: Callable[[], object]) -> None:
        """The step may raise OSError, and is then tried again."""
        self._owed.append(step)

    def follow(self, commit: Commit, appends: list[tuple[Record, bytes]]) -> None:
        for record, data in appends:
            self.enqueue(partial(self._append, record["target"], data))
            self._unsynced_bytes += len(data)
        for record in commit.notable.values():
            if record["verb"] == "WRITE" and is_whole_file(record):
                self.enqueue(partial(self.publish, record["target"]))
        for record in commit.notable.values():
            if record["verb"] == "RETAIN":
                self.enqueue(partial(self.retire, record))
        self._unsynced_commits += 1

    def finish(self) -> None:
        while self._owed:
            self._owed[0]()
            self._owed.popleft()

    def touch(self, name: str) -> None:
        """Note that a file's bytes and name may not be on disk yet."""
        self._unsynced |= {name, os.path.dirname(name)}

    def sync(self) -> None:
        for name in sorted(self._unsynced, reverse=True):
            # A log that has been taken away meanwhile is the guard's concern.
            if self._folder.stat(name) or os.path.isdir(self._folder / name):
                sync_path(self._folder / name)
        self._unsynced.clear()
        self._unsynced_bytes = self._unsynced_commits = 0

    def publish(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            publish(self._folder / name)
        self._unsynced.add(os.path.dirname(name))

    def retire(self, retain: Record) -> None:
        """Remove what a RETAIN record replaces, but only once the replacement has its name on disk."""
        folder, day = self._folder, retain["day"]
        self.sync()
        if retain["detail"] == "compress":
            names = [name for name in layout.day_files(day) if folder.stat(f"{name}.gz")]
        elif folder.stat(retain["target"]):
            everything = (name for subfolder in ("", *layout.SUBFOLDERS) for name in folder.names(subfolder))
            names = sorted(name for name in everything if layout.is_pruned(name, day))
        else:
            names = []
        for name in names:
            discard(folder / name)
            self._unsynced.add(os.path.dirname(name))

    def _append(self, log: str, data: bytes) -> None:
        """At the log's real end: if that is not where the ledger says, the guard reports it."""
        found = self._folder.stat(log)
        if found is None:
            discard(self._folder / log)
        size = found.st_size if found else 0
        if self._begun_at is None or not self._begun_at <= size <= self._begun_at + len(data):
            self._begun_at = size
        self.touch(log)
        write_file(self._folder / log, [data], offset=self._begun_at)
        self._begun_at = None
