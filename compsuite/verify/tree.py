"""`--files`: the watched files as the ledger leaves them, against the disk."""

import base64
import contextlib
import os
import stat
import struct
from collections.abc import Iterator
from hashlib import sha256
from typing import NamedTuple

from compsuite.verify.base import LINE_BYTES, Base
from compsuite.verify.commits import Commit
from compsuite.verify.folder import Folder, Unusable, digest
from compsuite.verify.records import Record, parse
from compsuite.verify.report import Criterion, Report, quote
from compsuite.verify.roots import is_within
from compsuite.verify.scope import Scope

_READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "dir", stat.S_IFLNK: "symlink"}
_TYPES |= {stat.S_IFIFO: "fifo", stat.S_IFSOCK: "socket"}
_BASE_ENTRY = struct.Struct("<I49x?32s9x")
"""The mode, whether there is a hash, and the hash. A link's text follows."""


class _Recorded(NamedTuple):
    type: object
    content: object
    """A file's hash or a link's text, if there is one to compare."""
    file: str
    line: int


class Tree:
    def __init__(self, folder: Folder, base: Base, report: Report) -> None:
        self._report = report
        self._paths: dict[str, _Recorded] = {}
        self._scope = Scope(base.config)
        self._unproven_base = (base.name, self._begin(folder, base.name)) if base.name else None
        """The base file's name and hash, until a WRITE record has them."""

    def _begin(self, folder: Folder, name: str) -> str:
        """Takes the paths of the pruned days from the base file, and returns its hash."""
        hasher = sha256()
        with contextlib.suppress(Unusable), folder.open(name) as stream:
            for number, line in enumerate(iter(lambda: stream.readline(LINE_BYTES), b""), 1):
                hasher.update(line)
                # A line that makes no sense is not the writer's, which the hash shows.
                with contextlib.suppress(KeyError, TypeError, ValueError, struct.error):
                    for path, kind, content in _base_entries(parse(line.rstrip(b",\n")) or {}):
                        self._paths[path] = _Recorded(kind, content, name, number)
        return hasher.hexdigest()

    def take(self, commit: Commit) -> None:
        for _, _, write in commit.writes():
            if (write["target"], write["sha256"]) == self._unproven_base:
                self._unproven_base = None
        configs = [entry for entry in commit.by_verb["RUN"] if "config" in entry[2]]
        for line, _, record in sorted([*configs, *commit.events()], key=lambda entry: entry[0]):
            if record["verb"] == "RUN":
                self._configure(record["config"])
            elif type(event := record.get("event")) is dict and event.get("event") != "system":
                self._apply(event, commit.file, line)

    def _configure(self, config: object) -> None:
        self._scope = scope = Scope(config)
        for line in scope.unusable:
            self._report.note(f"a recorded config has an ignore pattern that cannot be read: {quote(line)}")
        self._paths = {
            path: known for path, known in self._paths.items() if scope.has(path, known.type == "dir")
        }

    def _apply(self, event: Record, file: str, line: int) -> None:
        path = _exact(event, "path")
        if event.get("event") == "moved":
            self._paths.pop(_exact(event, "previous_path"), None)
        if event.get("event") == "deleted":
            self._paths.pop(path, None)
            return
        if path in self._scope.roots:  # A root's own `modified`. The walk finds only what is in it.
            return
        content = _exact(event, "link_target") if event.get("type") == "symlink" else event.get("sha256")
        self._paths[path] = _Recorded(event.get("type"), content, file, line)

    def compare(self, *, complete: bool) -> None:
        """Only what a walk of the roots finds is opened, so a path in the ledger can lead nowhere else."""
        if self._unproven_base:
            name, found = self._unproven_base
            self._report.fail(
                Criterion.FILES, name, 1, "the base file that a WRITE records", f"sha256 {found}"
            )
        unread: list[str] = []
        for path, kind in self._walk(unread):
            known = self._paths.pop(path, None)
            if known is None:
                if complete:
                    self._report.fail(
                        Criterion.FILES, path, 1, "nothing", f"a {kind} that was never recorded"
                    )
            elif kind != known.type:
                self._fail(path, known, f"a {quote(known.type)}", f"a {kind}")
            elif known.content:
                try:
                    if (found := _content(path, kind)) != known.content:
                        self._fail(path, known, quote(known.content), quote(found))
                except OSError:
                    unread.append(path)
        for path, known in self._paths.items():
            if not any(is_within(path, folder) for folder in unread):
                self._fail(path, known, f"a {quote(known.type)}", "nothing")
        if unread:
            self._report.unproven.append(f"{len(unread)} watched paths could not be read, first {unread[0]}.")
        if not complete:
            self._report.unproven.append("Watched files with no event in the days at hand were not compared.")

    def _walk(self, unread: list[str]) -> Iterator[tuple[str, str]]:
        folders = list(self._scope.roots)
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
                if self._scope.has(path, stat.S_ISDIR(mode)):
                    yield path, _TYPES.get(stat.S_IFMT(mode), "device")
                    if stat.S_ISDIR(mode):
                        folders.append(path)

    def _fail(self, path: str, known: _Recorded, expected: str, found: str) -> None:
        self._report.fail(Criterion.FILES, path, 1, f"{expected} ({known.file}:{known.line})", found)


def _base_entries(part: Record) -> Iterator[tuple[str, str, str]]:
    """The path, type and content of each entry on a line of a base file's index."""
    folder, names = _exact(part, "folder"), _exact(part, "names").split("/")
    for name, packed in zip(names, map(base64.b64decode, part["entries"]), strict=True):
        mode, hashed, content = _BASE_ENTRY.unpack_from(packed)
        link = os.fsdecode(packed[_BASE_ENTRY.size :])
        yield f"{folder}/{name}", _TYPES.get(stat.S_IFMT(mode), "device"), content.hex() if hashed else link


def _exact(event: Record, field: str) -> str:
    try:
        return os.fsdecode(base64.b64decode(event[f"{field}_b64"]))
    except (KeyError, TypeError, ValueError):
        return os.fsdecode(str(event.get(field)).encode())


def _content(path: str, kind: str) -> str:
    if kind == "symlink":
        return os.readlink(path)
    try:
        fd = os.open(path, _READING | getattr(os, "O_NOATIME", 0))
    except PermissionError:  # Only the owner and root may leave the access time alone.
        fd = os.open(path, _READING)
    with open(fd, "rb") as stream:
        return digest(stream).sha256 if stat.S_ISREG(os.fstat(stream.fileno()).st_mode) else "a special file"
