"""Finds out what a stat cannot show about a name: whether it is really there, and where a link leads."""

import contextlib
import os
from collections.abc import Sequence

from compsuite.paths.tree import is_within, parent_of
from compsuite.watcher.worker.channel import Channel
from compsuite.watcher.worker.folders import FolderOpener

MAX_LINKS_FOLLOWED = 40


class NameChecker:
    """Checks names against the listings of their folders, which it keeps for one job.

    A folder that ignores letter case answers to `call.json` after the file has become `Call.json`, and a
    network client may answer from its cache. Only a listing proves a name.
    """

    def __init__(self, channel: Channel, folders: FolderOpener) -> None:
        self._channel = channel
        self._folders = folders
        self._listings: dict[str, set[str]] = {}
        self._ignores_case: dict[str, bool] = {}

    def ignores_case(self, path: str) -> bool:
        """Whether the folder of a path that exists may find its names in any letter case."""
        folder, _, name = path.rpartition("/")
        if folder not in self._ignores_case and (other := name.swapcase()) != name:
            fd = self._folders.open(folder)
            self._ignores_case[folder] = os.access(other, os.F_OK, dir_fd=fd, follow_symlinks=False)
        return self._ignores_case.get(folder, False)

    def is_listed(self, path: str, afresh: bool = False) -> bool:
        """Whether each part of the path is in its folder's listing. One that cannot be listed counts."""
        while path != self._folders.volume:
            folder, _, name = path.rpartition("/")
            with contextlib.suppress(OSError):
                if afresh or folder not in self._listings:
                    self._listings[folder] = self._list(folder)
                if name not in self._listings[folder]:
                    return False
            path, afresh = folder, False
        return True

    def _list(self, folder: str) -> set[str]:
        names = set()
        with os.scandir(self._folders.open(folder)) as entries:
            for entry in entries:
                names.add(entry.name)
                self._channel.ping()
        self._channel.restart_timer()
        return names


def resolve_link(folder: str, target: str, avoided: Sequence[str]) -> str:
    """Resolve a link in the real path `folder` as `realpath` does, but follow none in an `avoided` mount.

    A link into a mount that does not answer must not hang the work on a healthy root.
    """
    path, parts, followed = "" if target.startswith("/") else folder, target.split("/")[::-1], 0
    while parts:
        part = parts.pop()
        if part == "..":
            path = parent_of(path)
        elif part not in ("", "."):
            path = f"{path}/{part}"
            if followed < MAX_LINKS_FOLLOWED and not any(is_within(path, mount) for mount in avoided):
                with contextlib.suppress(OSError):
                    target = os.readlink(path)
                    path, followed = "" if target.startswith("/") else parent_of(path), followed + 1
                    parts += target.split("/")[::-1]
    return path or "/"
