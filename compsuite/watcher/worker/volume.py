"""Identifies the folder, and the file system, at a volume's path."""

import contextlib
import fcntl
import os
import sys
from pathlib import Path
from typing import NamedTuple

from compsuite.watcher.worker.channel import Channel
from compsuite.watcher.worker.folders import FolderOpener, is_empty
from compsuite.watcher.worker.protocol import FolderId

_FS_IOC_GETFSUUID = 0x80111500
_UUID_REPLY_BYTES = 17
_MAX_LINKS = 40


class FolderInfo(NamedTuple):
    """The folder that is at a volume's path now."""

    folder_id: FolderId
    uuid: str
    """That of its file system. It is empty if the kernel does not give it."""
    real_path: str
    is_empty: bool
    share_of_sample: float | None
    """What share of the recorded names that the request gave is in it. None if it gave none."""
    links: list[str]
    """Where the symlinks lie that lead to it."""


def folder_id_of(fd: int) -> FolderId:
    # One file system after another may get the same device number, and their top folders the same inode.
    found = os.fstat(fd)
    return found.st_dev, found.st_ino, os.fstatvfs(fd).f_fsid


def describe_folder(folders: FolderOpener, sample: list[str], channel: Channel | None = None) -> FolderInfo:
    """Describe the volume's top folder, and count how many paths of `sample` exist."""
    present = 0
    for path in sample:
        folder, _, name = path.rpartition("/")
        with contextlib.suppress(OSError):
            os.lstat(name, dir_fd=folders.open(folder))
            present += 1
        if channel is not None:
            channel.ping()
    return FolderInfo(
        folder_id_of(folders.top),
        _uuid(folders.top),
        os.path.realpath(folders.volume),
        is_empty(folders.top),
        present / len(sample) if sample else None,
        _links_on_the_way(folders.volume),
    )


def describe_volume(root: str, volume: str) -> FolderInfo | None:
    """As `describe_folder`, for a caller that has no worker. None if there is no folder at the path."""
    try:
        folders = FolderOpener(root, volume)
    except (FileNotFoundError, NotADirectoryError):
        return None
    with contextlib.closing(folders):
        return describe_folder(folders, [])


def has_folder_id(root: str, volume: str, folder_id: FolderId | None) -> bool:
    """Whether the volume can be opened, and its top folder is the expected one."""
    try:
        with contextlib.closing(FolderOpener(root, volume)) as folders:
            return folder_id_of(folders.top) == folder_id
    except OSError:
        return False


def _links_on_the_way(volume: str) -> list[str]:
    """The symlinks that resolving the path goes through."""
    links: list[str] = []
    paths = [Path(volume)]
    for path in paths:
        for step in filter(os.path.islink, (path, *path.parents)):
            link = Path(os.path.realpath(step.parent), step.name)
            if str(link) not in links and len(links) < _MAX_LINKS:
                links.append(str(link))
                with contextlib.suppress(OSError):
                    paths.append(link.parent / link.readlink())
    return links


def _uuid(fd: int) -> str:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            reply = fcntl.ioctl(fd, _FS_IOC_GETFSUUID, bytes(_UUID_REPLY_BYTES))
            return reply[1 : 1 + reply[0]].hex()
    return ""
