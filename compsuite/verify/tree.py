"""`--files`: the watched files as the ledger leaves them, against the disk."""

import base64
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from compsuite.verify.commits import Commit
from compsuite.verify.folder import digest
from compsuite.verify.records import Record, dig, strings
from compsuite.verify.report import Criterion, Report, quote
from compsuite.verify.roots import is_within

_READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "dir", stat.S_IFLNK: "symlink"}
_TYPES |= {stat.S_IFIFO: "fifo", stat.S_IFSOCK: "socket"}


class _Recorded(NamedTuple):
    type: object
    content: object
    """A file's hash or a link's text, if there is one to compare."""
    file: str
    line: int


class Tree:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._paths: dict[str, _Recorded] = {}
        self._roots: list[str] = []
        self._ignore = GitIgnoreSpec.from_lines([])

    def configure(self, config: object) -> None:
        self._roots = [root for root in strings(dig(config, "watch", "roots")) if "\0" not in root]
        try:
            self._ignore = GitIgnoreSpec.from_lines(strings(dig(config, "watch", "ignore")))
        except ValueError:
            self._report.note("a recorded config has an ignore pattern that cannot be read")
        self._paths = {
            path: known for path, known in self._paths.items() if self._is_watched(path, known.type == "dir")
        }

    def take(self, commit: Commit) -> None:
        for line, _, record in commit.events():
            event = record.get("event")
            if type(event) is not dict or event.get("event") == "system":
                continue
            path = _exact(event, "path")
            if event.get("event") == "moved":
                self._paths.pop(_exact(event, "previous_path"), None)
            if event.get("event") == "deleted":
                self._paths.pop(path, None)
                continue
            content = _exact(event, "link_target") if event.get("type") == "symlink" else event.get("sha256")
            self._paths[path] = _Recorded(event.get("type"), content, commit.file, line)

    def compare(self, *, complete: bool) -> None:
        """Only what a walk of the roots finds is opened, so a path in the ledger can lead nowhere else."""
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
        folders = list(self._roots)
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
                if self._is_watched(path, stat.S_ISDIR(mode)):
                    yield path, _TYPES.get(stat.S_IFMT(mode), "device")
                    if stat.S_ISDIR(mode):
                        folders.append(path)

    def _is_watched(self, path: str, is_folder: bool) -> bool:
        for root in self._roots:
            if is_within(path, root):
                relative = path[len(os.path.dirname(root)) :].lstrip("/")
                return not self._ignore.match_file(relative + "/" * is_folder)
        return False

    def _fail(self, path: str, known: _Recorded, expected: str, found: str) -> None:
        self._report.fail(Criterion.FILES, path, 1, f"{expected} ({known.file}:{known.line})", found)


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
