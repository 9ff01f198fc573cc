"""A worker's part in keeping content: it writes the bytes that it has just hashed to a staged file.

The daemon then decides whether that file stays. See the package `content`.
"""

import errno
import itertools
import os
from collections.abc import Iterator
from typing import NamedTuple

from compsuite.errors import describe
from compsuite.provenance import write_file
from compsuite.records import layout
from compsuite.sensitive import has_sensitive_content
from compsuite.watcher.worker.channel import Channel

# This much of the disk is left free for the ledger, or a tenth of the disk if that is less.
RESERVED_BYTES = 256 << 20
RESERVED_INODES = 1000
# Small versions are written together, which takes less CPU time than taking turns with the reads.
BATCH_BYTES = 1 << 20
_NO_ROOM = "its disk is nearly full, and the rest is left for the ledger"
_numbers = itertools.count()


class KeepRequest(NamedTuple):
    """Which files of a job to keep, and where."""

    folder: str
    max_bytes: int
    paths: dict[str, str | None]
    """The paths to keep, each with the hash of the version that need not be written again, if any."""
    named: set[str]
    """The paths that are kept even if they hold a private key or password hashes."""
    never: frozenset[str]
    """The hashes of CompSuite's own key and secrets."""


StagedVersion = tuple[str, str, int, str | None, str | None]
"""What became of the bytes of one read: `(path, sha256, size, staged name, error)`. With neither a name nor
an error, they must not be kept."""


class VersionStager:
    """Stages the versions of one job. A failure is reported with the version, and never fails the probe."""

    def __init__(self, channel: Channel, request: KeepRequest) -> None:
        self.request = request
        self._results: list[StagedVersion] = []
        self._channel = channel
        self._pid = os.getpid()
        self._waiting: list[tuple[str, str, bytes]] = []
        self._waiting_bytes = 0
        self._fd: int | None = None
        self._block_bytes = 1
        self._free_blocks = self._free_inodes = 0

    def stage(self, path: str, sha256: bytes, chunks: list[bytes]) -> None:
        """Take a file's whole content, unless it is kept already."""
        if self.request.paths[path] != (version := sha256.hex()):
            self._waiting.append((path, version, data := b"".join(chunks)))
            self._waiting_bytes += len(data)
            if self._waiting_bytes > BATCH_BYTES:
                self._write_waiting()

    def finish(self) -> list[StagedVersion]:
        """End the job, and return what became of each version."""
        self._write_waiting()
        if self._fd is not None:
            os.close(self._fd)
        return self._results

    def _write_waiting(self) -> None:
        never, named, waiting = self.request.never, self.request.named, self._waiting
        self._waiting, self._waiting_bytes = [], 0
        allowed = [
            version not in never and (path in named or not has_sensitive_content(data))
            for path, version, data in waiting
        ]
        for (path, version, data), is_allowed in zip(waiting, allowed, strict=True):
            try:
                name, problem = self._write(version, data) if is_allowed else None, None
            except OSError as error:
                name, problem = None, describe(error)
            self._results.append((path, version, len(data), name, problem))

    def _write(self, version: str, data: bytes) -> str:
        if self._fd is None:
            self._fd = os.open(self.request.folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            self._measure_room(self._fd)
        blocks = len(data) // self._block_bytes + 1
        if blocks > self._free_blocks or self._free_inodes <= 0:
            raise OSError(errno.ENOSPC, _NO_ROOM)
        self._free_blocks -= blocks
        self._free_inodes -= 1
        name = layout.staged_version_name(version, self._pid, next(_numbers))
        write_file(name, self._with_pings(data) if len(data) > BATCH_BYTES else [data], dir_fd=self._fd)
        return name

    def _measure_room(self, fd: int) -> None:
        """Note what the job may use up. A file system that gives a total of 0 has no such limit."""
        disk = os.fstatvfs(fd)
        self._block_bytes = disk.f_frsize or 1
        reserved_blocks = min(RESERVED_BYTES // self._block_bytes, disk.f_blocks // 10)
        self._free_blocks = disk.f_bavail - reserved_blocks if disk.f_blocks else 1 << 62
        reserved_inodes = min(RESERVED_INODES, disk.f_files // 10)
        self._free_inodes = disk.f_favail - reserved_inodes if disk.f_files else 1 << 62

    def _with_pings(self, data: bytes) -> Iterator[bytes]:
        for at in range(0, len(data), BATCH_BYTES):
            self._channel.ping()
            yield data[at : at + BATCH_BYTES]
