"""Redoing the writes that a crash left undone after the last commits: log lines, renames and removals."""

import contextlib
import re
from functools import partial

from compsuite.journal.post_commit import PostCommitWrites
from compsuite.provenance import read_bytes, read_file, write_file
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.reader import read_commits
from compsuite.provenance.writing import discard
from compsuite.records import layout
from compsuite.records.fields import Record
from compsuite.records.lines import appended_bytes
from compsuite.records.record import MALFORMED, read_record, retains_days
from compsuite.records.shapes import original_records
from compsuite.state.load import LoadedState
from compsuite.state.logs import append_of, is_whole_file


class Redo:
    """Compares the log folder with the commits since the last sync, and queues what is missing.

    It only reads. The writes go through `PostCommitWrites`, so that a full disk delays them like any other.
    """

    def __init__(self, folder: LogFolder, post_commit: PostCommitWrites, reads: list[Record]) -> None:
        self.published: dict[str, str] = {}
        """The staged files that get their names now, with their hashes."""
        self.staged_tails: list[str] = []
        """The torn files that an earlier start staged and did not get to commit."""
        self._folder = folder
        self._post_commit = post_commit
        self._reads = reads
        self._log_ends: dict[str, tuple[int, bytearray]] = {}
        """By log: an offset, and the bytes that should follow it."""
        self._files: dict[str, str] = {}
        """The hash of each whole file that these commits record."""
        self._retains: list[Record] = []

    def plan(self, loaded: LoadedState, trusted: list[str]) -> None:
        """Queue the appends, renames and removals that the commits since the last sync left undone."""
        for commit in read_commits(self._folder, trusted, start=loaded.synced):
            for record in commit.records:
                self._collect(record, commit.records, commit.ts)
        if not loaded.state.activity.stopped:
            # A killed writer may have written its last commit without syncing it.
            self._post_commit.mark_unsynced(layout.ledger_name(loaded.state.position.day))
            self._post_commit.enqueue(self._post_commit.sync)
        # Listing years of reflections would slow every start, and a clean stop leaves none staged.
        skipped = layout.REFLECTIONS_FOLDER if loaded.state.activity.stopped else None
        for subfolder in (
            "",
            layout.QUARANTINE_FOLDER,
            *(name for name in layout.SUBFOLDERS if name != skipped),
        ):
            for name in self._folder.names(subfolder):
                # After a clean stop such a file is someone else's, and is left for `repair` to keep.
                is_stray = loaded.state.activity.stopped and layout.is_foreign_staged(name)
                if name.endswith(layout.STAGED_SUFFIX) and not is_stray:
                    self._publish_or_discard(name)
        for log, (offset, data) in self._log_ends.items():
            self._redo_appends(log, offset, data)
        for retain in self._retains:
            self._post_commit.enqueue(partial(self._post_commit.remove_replaced_files, retain))
        self._post_commit.enqueue(self._post_commit.sync)

    def _collect(self, record: Record, records: list[Record], ts: str) -> None:
        """Note what a record requires on disk: bytes at a log's end, a whole file, or a removal.

        `records` and `ts` are those of its commit, from which the log's lines are rebuilt.
        """
        if append := append_of(record):
            offset, data = self._log_ends.get(append.log, (-1, bytearray()))
            if offset + len(data) != append.offset:
                offset, data = self._log_ends[append.log] = append.offset, bytearray()
            # A record that replay rejects as malformed was logged too, so use the original records. If the
            # lines cannot be rebuilt, the `TamperMonitor` reports the log as altered.
            with contextlib.suppress(*MALFORMED):
                data += appended_bytes(record["detail"], original_records(records), ts)
        elif is_whole_file(record):
            self._files[record["target"]] = record["sha256"]
            self._log_ends.pop(record["target"], None)
        elif retains_days(record):
            self._retains.append(record)
        elif record["verb"] == "CLASSIFY" and record["detail"] == "log-altered":
            self._log_ends.pop(record["event"]["state"]["log"], None)

    def _redo_appends(self, log: str, offset: int, data: bytearray) -> None:
        """Write the log's end again, if it is missing or zeroed there.

        No crash explains any other difference, so that is left for the `TamperMonitor` to report.
        """
        if log in self.published:
            # A repair's new log gets its name only now, so it has none of the later lines.
            self._post_commit.enqueue(partial(write_file, self._folder / log, [bytes(data)], offset=offset))
            self._post_commit.enqueue(partial(self._post_commit.mark_unsynced, log))
            return
        found = self._folder.stat(log)
        if (found.st_size if found else 0) < offset or (not found and self._folder.stat(f"{log}.gz")):
            return
        there = b""
        if found and data:
            there, reading = read_bytes(self._folder / log, offset=offset, limit=len(data))
            self._reads.append(read_record(log, "recovery", *reading[:3], offset))
        self._post_commit.enqueue(partial(self._post_commit.mark_unsynced, log))
        if found and there == data:
            return
        if all(data.startswith(run[0], run.start()) for run in re.finditer(b"[^\0]+", there)):
            if not found:
                self._post_commit.enqueue(partial(discard, self._folder / log))
            self._post_commit.enqueue(partial(write_file, self._folder / log, [bytes(data)], offset=offset))

    def _publish_or_discard(self, staged: str) -> None:
        """Give a staged file its name if a commit records it, and else discard it."""
        name = staged.removesuffix(layout.STAGED_SUFFIX)
        if name in self._files:
            reading = read_file(self._folder / staged)
            self._reads.append(read_record(staged, "recovery", *reading[:3]))
            if (reading.sha256 or b"").hex() == self._files[name]:
                self.published[name] = self._files[name]
                self._post_commit.enqueue(partial(self._post_commit.publish, name))
                return
        if name.startswith(layout.TORN_PREFIX):
            self.staged_tails.append(staged)
        else:
            self._post_commit.enqueue(partial(discard, self._folder / staged))
