"""The Warning `content-not-kept`. It is raised once for a file or a cause, until that has ended."""

import hashlib
import os

from compsuite.content.records import reported_records
from compsuite.records import layout
from compsuite.records.text import as_text
from compsuite.services import ServiceContext

RULE = "content-not-kept"
FULL, UNWRITABLE = "full", "unwritable"


class NotKeptWarnings:
    """Raises the Warnings, and has the state remember them. Call `record` after each batch of calls."""

    def __init__(self, context: ServiceContext) -> None:
        self._context = context
        self._reported = context.state.content.reported
        self._added: set[str] = set()
        self._removed: set[str] = set()

    @property
    def is_store_reported(self) -> bool:
        return FULL in self._reported or UNWRITABLE in self._reported

    def too_large(self, path: str, size: int) -> None:
        limit = self._context.config.content.max_size
        cause = f"content.max_size ({limit:,} bytes)" if size > limit else "watch.max_hash_gib"
        reason = f"its content is not kept: at {size:,} bytes it is larger than {cause}"
        self._raise(_key_of(path), path, reason)

    def store_is_full(self, path: str) -> None:
        reason = (
            f"the content of {as_text(path)} is not kept, nor that of other files that do not fit: current"
            " versions fill the store. Raise content.max_total, or select fewer files"
        )
        self._raise(FULL, self._context.folder / layout.CONTENT_FOLDER, reason)

    def cannot_write(self, path: str, problem: str) -> None:
        reason = (
            f"the content of {as_text(path)} is not kept, since the store cannot be written: {problem}."
            " Changes are still recorded, and keeping goes on once that is put right"
        )
        self._raise(UNWRITABLE, self._context.folder / layout.CONTENT_FOLDER, reason)

    def end(self, path: str) -> None:
        """The file at this path has changed or is gone. Its report ends, unless `too_large` follows."""
        if (self._reported or self._added) and self._is_reported(key := _key_of(path)):
            self._removed.add(key)

    def end_for_all_files(self) -> None:
        """As `end`, for every path."""
        self._removed |= self._reported - {FULL, UNWRITABLE}

    def end_for_store(self) -> None:
        self._removed |= self._reported & {FULL, UNWRITABLE}

    def follow_move(self, old: str, new: str) -> None:
        """A file that was reported as too large is not reported again under its new name."""
        if (self._reported or self._added) and self._is_reported(_key_of(old)):
            self._added.add(_key_of(new))

    def record(self) -> None:
        if self._added or self._removed:
            added, removed = self._added - self._removed - self._reported, self._removed & self._reported
            self._context.record(*reported_records(sorted(added), sorted(removed)))
            self._added, self._removed = set(), set()

    def _is_reported(self, key: str) -> bool:
        return key in self._reported or key in self._added

    def _raise(self, key: str, path: str, reason: str) -> None:
        self._removed.discard(key)
        if not self._is_reported(key):
            self._added.add(key)
            self._context.recorder.system_event(RULE, path, reason, "scan")


def _key_of(path: str) -> str:
    """A short hash of a path, which keeps the state small."""
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
