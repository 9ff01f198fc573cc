"""The check behind `--files`: the watched files on disk against the last event of each."""

import contextlib
import os
import stat
from collections.abc import Iterator
from hashlib import sha256
from typing import NamedTuple

from compsuite.verify.base import MAX_BASE_LINE_BYTES, BaseFile, index_entries
from compsuite.verify.commits import ParsedCommit
from compsuite.verify.folder import UntrustedFolder, UnusableFile, digest
from compsuite.verify.layout import is_within
from compsuite.verify.records import Record, dig, exact_name
from compsuite.verify.report import Criterion, Report, quote
from compsuite.verify.scope import WatchScope

_READ_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "dir", stat.S_IFLNK: "symlink"}
_TYPES |= {stat.S_IFIFO: "fifo", stat.S_IFSOCK: "socket"}


class _RecordedPath(NamedTuple):
    """What is last recorded of a watched path, and in which file and line."""

    type: object
    content: object
    """A file's hash or a link's text, if there is one to compare."""
    file: str
    line: int


class WatchedFileCheck:
    """Replays the events to learn what the roots should hold, and at the end compares that with the disk."""

    def __init__(self, folder: UntrustedFolder, base: BaseFile, report: Report) -> None:
        self._report = report
        self._paths: dict[str, _RecordedPath] = {}
        self._scope = WatchScope(base.config)
        self._unrecorded_base = (base.name, self._load_base(folder, base.name)) if base.name else None
        """The base file's name and hash, until a WRITE record confirms them."""

    def _load_base(self, folder: UntrustedFolder, name: str) -> str:
        """Load the paths of the pruned days from the base file, and return its hash."""
        hasher = sha256()
        with contextlib.suppress(UnusableFile), folder.open(name) as stream:
            for number, line in enumerate(iter(lambda: stream.readline(MAX_BASE_LINE_BYTES), b""), 1):
                hasher.update(line)
                for path, mode, content in index_entries(line):
                    self._paths[path] = _RecordedPath(_type_of(mode), content, name, number)
        return hasher.hexdigest()

    def apply(self, commit: ParsedCommit) -> None:
        """Replay a commit's file events and configs, in the order of their lines."""
        for _, _, write in commit.writes():
            if (write["target"], write["sha256"]) == self._unrecorded_base:
                self._unrecorded_base = None
        configs = [line for line in commit.by_verb["RUN"] if "config" in line[2]]
        for number, _, record in sorted([*configs, *commit.events()], key=lambda line: line[0]):
            if record["verb"] == "RUN":
                self._apply_config(record["config"])
            elif type(event := record.get("event")) is dict and event.get("event") != "system":
                self._apply_event(event, commit.file, number)

    def _apply_config(self, config: object) -> None:
        """Carry along the paths of each root that has moved, and forget those that are no longer watched."""
        earlier = {root.path for root in self._scope.roots}
        self._scope = scope = WatchScope(config)
        if dig(config, "roots") is None:
            # Version 0.1.0 began anew where one root gave way to another.
            kept = earlier.intersection(scope.top_folders)
            self._paths = {
                it: what for it, what in self._paths.items() if any(is_within(it, top) for top in kept)
            }
        for root in scope.roots:
            if (old := root.moved_from) in earlier and old and root.path not in earlier:
                moved = [path for path in self._paths if is_within(path, old)]
                self._paths |= {root.path + path[len(old) :]: self._paths.pop(path) for path in moved}
        for line in scope.invalid_patterns:
            self._report.note(f"a recorded config has an ignore pattern that cannot be read: {quote(line)}")
        self._paths = {
            path: recorded
            for path, recorded in self._paths.items()
            if scope.has(path, recorded.type == "dir")
        }

    def _apply_event(self, event: Record, file: str, line: int) -> None:
        path = exact_name(event, "path")
        if event.get("event") == "moved":
            self._paths.pop(exact_name(event, "previous_path"), None)
        if event.get("event") == "deleted":
            self._paths.pop(path, None)
            return
        # A root has `modified` events, but the walk finds only what is in it.
        if path in self._scope.top_folders:
            return
        content = exact_name(event, "link_target") if event.get("type") == "symlink" else event.get("sha256")
        self._paths[path] = _RecordedPath(event.get("type"), content, file, line)

    def compare(self, *, has_all_events: bool) -> None:
        """Compare the roots with the recorded paths. A path without an event fails if `has_all_events`.

        Only what a walk of the roots finds is opened, so a path in the ledger can lead nowhere else.
        """
        if self._unrecorded_base:
            name, found = self._unrecorded_base
            self._report.fail(
                Criterion.FILES, name, 1, "the base file that a WRITE records", f"sha256 {found}"
            )
        unread: list[str] = []
        for path, kind in self._walk(unread):
            recorded = self._paths.pop(path, None)
            if recorded is None:
                if has_all_events:
                    self._report.fail(
                        Criterion.FILES, path, 1, "nothing", f"a {kind} that was never recorded"
                    )
            elif kind != recorded.type:
                self._fail(path, recorded, f"a {quote(recorded.type)}", f"a {kind}")
            elif recorded.content:
                try:
                    if (found := _read_content(path, kind)) != recorded.content:
                        self._fail(path, recorded, quote(recorded.content), quote(found))
                except OSError:
                    unread.append(path)
        for path, recorded in self._paths.items():
            if not any(is_within(path, folder) for folder in unread):
                self._fail(path, recorded, f"a {quote(recorded.type)}", "nothing")
        if unread:
            self._report.unproven.append(f"{len(unread)} watched paths could not be read, first {unread[0]}.")
        if not has_all_events:
            self._report.unproven.append("Watched files with no event in the days at hand were not compared.")

    def _walk(self, unread: list[str]) -> Iterator[tuple[str, str]]:
        """Each watched path on disk, with its type. Folders that cannot be listed are added to `unread`."""
        folders = list(self._scope.top_folders)
        while folders:
            folder = folders.pop()
            try:
                with os.scandir(folder) as entries:
                    found = [(entry.path, entry.stat(follow_symlinks=False).st_mode) for entry in entries]
            except OSError:
                if os.path.lexists(folder):
                    unread.append(folder)
                continue
            for path, mode in found:
                if is_watched := self._scope.has(path, stat.S_ISDIR(mode)):
                    yield path, _type_of(mode)
                if stat.S_ISDIR(mode) and (is_watched or self._scope.leads_to_root(path)):
                    folders.append(path)

    def _fail(self, path: str, recorded: _RecordedPath, expected: str, found: str) -> None:
        self._report.fail(Criterion.FILES, path, 1, f"{expected} ({recorded.file}:{recorded.line})", found)


def _type_of(mode: int) -> str:
    """The `type` that an event gives to a path with this mode."""
    return _TYPES.get(stat.S_IFMT(mode), "device")


def _read_content(path: str, kind: str) -> str:
    """A link's text, or a file's hash."""
    if kind == "symlink":
        return os.readlink(path)
    try:
        fd = os.open(path, _READ_FLAGS | getattr(os, "O_NOATIME", 0))
    except PermissionError:  # Only the owner and root may leave the access time alone.
        fd = os.open(path, _READ_FLAGS)
    with open(fd, "rb") as stream:
        return digest(stream).sha256 if stat.S_ISREG(os.fstat(stream.fileno()).st_mode) else "a special file"
