"""The folder `content/`: giving staged versions their names once they are synced, and removing versions."""

import contextlib
import ctypes
import itertools
import os
import stat
import threading
from collections.abc import Callable, Iterable, Iterator

from compsuite.errors import describe
from compsuite.provenance import read_file
from compsuite.provenance.folder import CONTENT_FOLDER_MODE, LogFolder
from compsuite.provenance.writing import SyncFailed, chown_like_folder, sync
from compsuite.records import layout
from compsuite.records.fields import Record
from compsuite.records.record import read_record

# More files than this are synced with one call for the whole file system, where there is such a call.
MAX_SINGLE_SYNCS = 32
# The pause after a sync is this long for each file that it covered. So a burst needs few syncs, and a lone
# change hardly waits.
PAUSE_SECONDS_PER_FILE = 0.01
MAX_PAUSE_SECONDS = 1.0
RENAMES_PER_STEP = 1000

Staged = dict[str, str]
"""The names of staged files, by the hashes of their versions."""


class ContentStore:
    """All that the loop does in `content/`. A link in the place of that folder is never followed."""

    def __init__(self, folder: LogFolder, clock: Callable[[], float]) -> None:
        self.path = folder / layout.CONTENT_FOLDER
        self._clock = clock
        self._unsynced: Staged = {}
        self._syncing: Staged = {}
        self._synced: Staged = {}
        self._sync: _BackgroundSync | None = None
        self._next_sync_at = 0.0
        self._failures: dict[str, str] = {}
        self._has_existed = self._was_replaced = False

    @property
    def is_busy(self) -> bool:
        return self._sync is not None or bool(self._synced)

    def prepare(self, create: bool) -> None:
        """Close the folder to other users, and with `create` make it if need be. Failures show later."""
        with contextlib.suppress(OSError):
            if create and not os.path.lexists(self.path):
                os.mkdir(self.path, CONTENT_FOLDER_MODE)
                chown_like_folder(self.path)
                self._was_replaced |= self._has_existed
            with self._opened() as fd:
                self._has_existed = True
                if stat.S_IMODE(os.fstat(fd).st_mode) & 0o077:
                    os.fchmod(fd, CONTENT_FOLDER_MODE)

    def take_was_replaced(self) -> bool:
        """Whether `prepare` has had to make the folder again since the last call, as someone removed it."""
        was_replaced, self._was_replaced = self._was_replaced, False
        return was_replaced

    def add(self, version: str, name: str) -> None:
        """Take a staged file of a version that is recorded as kept, or is about to be."""
        self._unsynced[version] = name

    def has(self, version: str) -> bool:
        return self._staged_name(version) is not None or os.path.lexists(f"{self.path}/{version}")

    def discard(self, names: Iterable[str]) -> None:
        """Remove staged files that are not needed. What cannot be removed is left for `sweep`."""
        for name in names:
            with contextlib.suppress(OSError), self._opened() as fd:
                os.unlink(name, dir_fd=fd)

    def remove(self, versions: Iterable[str], deadline: float) -> tuple[list[str], str | None]:
        """Remove versions until the clock reaches the deadline. Return those that are gone, and any error.

        The removals are synced, or a power loss could bring back a file that is recorded as evicted.
        """
        gone, problem = [], None
        try:
            with self._opened() as fd:
                for version in versions:
                    try:
                        self._unlink(fd, version)
                        gone.append(version)
                    except OSError as error:
                        problem = describe(error)
                    if self._clock() > deadline:
                        break
                if gone:
                    sync(fd, self.path)
        except FileNotFoundError:
            return list(versions), None
        except (OSError, SyncFailed) as error:
            return [], describe(error)
        return gone, problem

    def sweep(self, kept: Iterable[str], reads: list[Record]) -> list[str]:
        """Sort out the staged files that a crash or a killed worker has left, and return what is missing.

        One that is whole takes the place of a kept version that has no file. Call it only while no worker
        writes. `reads` gets the READ records. Raises OSError.
        """
        names = set(self._names())
        missing = dict.fromkeys(it for it in kept if it not in names and not self._staged_name(it))
        for name in names:
            if not (staged := layout.STAGED_VERSION.fullmatch(name)) or self._staged_name(staged[1]) == name:
                continue
            if (version := staged[1]) in missing and self._hash_of(name, reads) == version:
                self.add(version, name)
                del missing[version]
            else:
                self.discard([name])
        return list(missing)

    def staged_versions(self) -> set[str]:
        """The versions that have a staged file on the disk. Raises OSError."""
        return {match[1] for match in map(layout.STAGED_VERSION.fullmatch, self._names()) if match}

    def discard_all_staged(self, versions: set[str]) -> None:
        """Remove every staged file of these versions, even one that a killed worker has left."""
        matches = map(layout.STAGED_VERSION.fullmatch, self._names())
        self.discard([match[0] for match in matches if match and match[1] in versions])

    def step(self) -> None:
        """Move the staged files on. Call it only when their records are committed."""
        if self._sync is not None and self._sync.is_done:
            self._end_sync(self._sync)
        if self._synced:
            self._rename(list(itertools.islice(self._synced, RENAMES_PER_STEP)))
        if self._unsynced and self._sync is None and self._clock() >= self._next_sync_at:
            self._start_sync()

    def finish(self) -> None:
        """Sync and rename all staged files, however long that takes."""
        while self._sync is not None or self._unsynced:
            self._end_sync(self._sync or self._start_sync())
        self._rename(list(self._synced))

    def sync_names(self) -> None:
        """Sync the renames and removals so far, so that no power loss brings a staged file back."""
        with contextlib.suppress(OSError, SyncFailed), self._opened() as fd:
            sync(fd, self.path)

    def take_failures(self) -> dict[str, str]:
        """The versions that could not be synced or renamed since the last call, each with the cause."""
        failures, self._failures = self._failures, {}
        return failures

    @contextlib.contextmanager
    def _opened(self) -> Iterator[int]:
        fd = _open_folder(self.path)
        try:
            yield fd
        finally:
            os.close(fd)

    def _names(self) -> list[str]:
        with contextlib.suppress(FileNotFoundError), self._opened() as fd:
            return os.listdir(fd)
        return []

    def _hash_of(self, name: str, reads: list[Record]) -> str:
        with self._opened() as fd:
            reading = read_file(name, dir_fd=fd)
        reads.append(read_record(f"{layout.CONTENT_FOLDER}/{name}", "recovery", *reading[:3]))
        return "" if reading.error else (reading.sha256 or b"").hex()

    def _staged_name(self, version: str) -> str | None:
        return self._unsynced.get(version) or self._syncing.get(version) or self._synced.get(version)

    def _unlink(self, fd: int, version: str) -> None:
        for name in filter(None, (self._staged_name(version), version)):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=fd)
        for staged in (self._unsynced, self._syncing, self._synced):
            staged.pop(version, None)

    def _start_sync(self) -> "_BackgroundSync":
        self._syncing, self._unsynced = self._unsynced, {}
        pause = min(MAX_PAUSE_SECONDS, PAUSE_SECONDS_PER_FILE * len(self._syncing))
        self._next_sync_at = self._clock() + pause
        self._sync = _BackgroundSync(self.path, list(self._syncing.values()))
        return self._sync

    def _end_sync(self, running: "_BackgroundSync") -> None:
        problem = running.wait()
        staged, self._syncing, self._sync = self._syncing, {}, None
        if problem:
            self._fail(staged, problem)
        else:
            self._synced |= staged

    def _rename(self, versions: list[str]) -> None:
        rest = {version: self._synced.pop(version) for version in versions}
        try:
            with self._opened() if rest else contextlib.nullcontext(-1) as fd:
                for version, name in rest.items():
                    try:
                        os.rename(name, version, src_dir_fd=fd, dst_dir_fd=fd)
                    except OSError as error:
                        self._fail({version: name}, describe(error))
        except OSError as error:
            self._fail(rest, describe(error))

    def _fail(self, staged: Staged, problem: str) -> None:
        self.discard(staged.values())
        self._failures |= dict.fromkeys(staged, problem)


class _BackgroundSync:
    """Syncs some files of a folder in a thread, since that may wait for all that others have written."""

    def __init__(self, folder: str, names: list[str]) -> None:
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, args=(folder, names), daemon=True)
        try:
            self._thread.start()
        except RuntimeError:  # The limit on processes is reached.
            self._run(folder, names)

    @property
    def is_done(self) -> bool:
        return not self._thread.is_alive()

    def wait(self) -> str | None:
        """Wait for the end, and return why the sync has failed, if it has."""
        if not self.is_done:
            self._thread.join()
        if isinstance(self._error, OSError):
            return describe(self._error)
        if isinstance(self._error, SyncFailed):
            return "a sync has failed"
        if self._error is not None:
            raise self._error
        return None

    def _run(self, folder: str, names: list[str]) -> None:
        try:
            fd = _open_folder(folder)
            try:
                if len(names) <= MAX_SINGLE_SYNCS or not _sync_file_system(fd):
                    _sync_each(fd, names)
            finally:
                os.close(fd)
        except BaseException as error:
            self._error = error


def _open_folder(path: str) -> int:
    return os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)


def _sync_file_system(fd: int) -> bool:
    """Sync all of the descriptor's file system, and return whether that worked. Only Linux has the call."""
    syncfs = getattr(ctypes.CDLL(None), "syncfs", None)
    return syncfs is not None and syncfs(fd) == 0


def _sync_each(folder_fd: int, names: list[str]) -> None:
    for name in names:
        # It may have been evicted meanwhile.
        with contextlib.suppress(FileNotFoundError):
            fd = os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder_fd)
            try:
                sync(fd, name)
            finally:
                os.close(fd)
    sync(folder_fd, layout.CONTENT_FOLDER)
