"""Telling which folder, on which file system, is at a volume's path."""

import contextlib
import fcntl
import os
import sys
from pathlib import Path
from typing import NamedTuple

from compsuite.watcher.worker.channel import Channel
from compsuite.watcher.worker.folders import Folders, is_empty

_FS_IOC_GETFSUUID = 0x80111500
_UUID_REPLY_BYTES = 17
_MAX_LINKS = 40

Token = tuple[int, int, int]
"""A folder's device, inode and file system id: cheap to get, and good for as long as it stays mounted."""


class Found(NamedTuple):
    """The folder that is at a volume's path now."""

    token: Token
    uuid: str
    """Of its file system; empty if the kernel does not tell it."""
    real_path: str
    is_empty: bool
    share_of_sample: float | None
    """How many of the recorded names that the request gave are in it. None if it gave none."""
    links: list[str]
    """Where the symlinks lie that lead to it."""


def token_of(fd: int) -> Token:
    # One file system after another may get the same device number, and their top folders the same inode.
    found = os.fstat(fd)
    return found.st_dev, found.st_ino, os.fstatvfs(fd).f_fsid


def describe_folder(folders: Folders, sample: list[str], channel: Channel | None = None) -> Found:
    present = 0
    for path in sample:
        folder, _, name = path.rpartition("/")
        with contextlib.suppress(OSError):
            os.lstat(name, dir_fd=folders.open(folder))
            present += 1
        if channel is not None:
            channel.ping()
    return Found(
        token_of(folders.top),
        _uuid(folders.top),
        os.path.realpath(folders.volume),
        is_empty(folders.top),
        present / len(sample) if sample else None,
        _links_on_the_way(folders.volume),
    )


def describe_volume(root: str, volume: str) -> Found | None:
    """For a caller that has no worker. None if there is no folder at the path."""
    try:
        folders = Folders(root, volume)
    except (FileNotFoundError, NotADirectoryError):
        return None
    with contextlib.closing(folders):
        return describe_folder(folders, [])


def has_token(root: str, volume: str, token: Token | None) -> bool:
    try:
        with contextlib.closing(Folders(root, volume)) as folders:
            return token_of(folders.top) == token
    except OSError:
        return False


def _links_on_the_way(volume: str) -> list[str]:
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
