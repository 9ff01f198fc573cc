"""The system's mount table, and which file systems can be trusted to give events."""

import contextlib
import os
import re
import select
import subprocess
import sys
from typing import NamedTuple

from compsuite.config.resolving import real_root
from compsuite.paths.tree import is_within, nearest

MOUNT_TABLE = "/proc/self/mountinfo"
MACOS_MOUNT_COMMAND = "/sbin/mount"
MACOS_MOUNT_SECONDS = 2
# Only this kernel writes to these. Any other type counts as remote, since no list of the network, cluster
# and FUSE file systems is ever whole, and polling a local one costs less than missing another host's writes.
_LOCAL = re.compile(
    r"ext[234]|xfs|btrfs|zfs|bcachefs|f2fs|jfs|reiserfs|nilfs2|ubifs|jffs2|minix|ufs|apfs|hfs(plus)?"
    r"|vfat|msdos|exfat|ntfs3?|udf|iso9660|cd9660|squashfs|erofs|cramfs"
    r"|tmpfs|ramfs|rootfs|devtmpfs|hugetlbfs|nsfs|overlay|aufs|ecryptfs"
)


class Mount(NamedTuple):
    """One line of the mount table."""

    point: str
    type: str
    source: str
    """The device or the server's export."""
    root: str
    """The folder of the file system that is mounted: `/`, or another for a bind mount."""
    id: str
    depth: int = 1
    """How many mounts are stacked at its point. A folder that is bound onto itself does not count."""
    device: int = 0

    @property
    def is_remote(self) -> bool:
        """Whether another host, or a program behind FUSE, may write to it without this kernel's knowing."""
        return _LOCAL.fullmatch(self.type) is None


class MountTable:
    """The mounts as of the last `refresh`. It is empty on systems other than Linux and macOS."""

    def __init__(self) -> None:
        self.mounts: dict[str, Mount] = {}
        """By mount point. Of several at one point, the last hides the others."""
        self._text = b""
        self._poller = select.poll()
        self._fd: int | None = None
        with contextlib.suppress(FileNotFoundError):
            self._fd = os.open(MOUNT_TABLE, os.O_RDONLY)
            self._poller.register(self._fd, select.POLLPRI)

    @property
    def is_signalled(self) -> bool:
        """Whether Linux has signalled a mount or an unmount since the last time that this was asked."""
        return bool(self._poller.poll(0))

    def refresh(self) -> bool:
        """Read it again, and return whether it has changed. It stays as it was if it cannot be read."""
        before = self._text
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            self._text = self._read()
        if self._text != before:
            mounts = _parse_macos(self._text) if sys.platform == "darwin" else _parse_linux(self._text)
            self.mounts = {mount.point: mount for mount in mounts}
        return self._text != before

    def mount_of(self, real_path: str) -> Mount | None:
        """The mount that a path lies on."""
        point = nearest(real_path, self.mounts)
        return None if point is None else self.mounts[point]

    def mounts_of_root(self, root: str, real_root: str) -> dict[str, Mount]:
        """The mount that holds the root and those below it, by their paths under the root's own name."""
        below = {
            root + point[len(real_root) :]: mount
            for point, mount in self.mounts.items()
            if is_within(point, real_root)
        }
        holder = self.mount_of(real_root)
        return below | ({root: holder} if holder else {})

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None

    def _read(self) -> bytes:
        if sys.platform == "darwin":
            return subprocess.run(
                [MACOS_MOUNT_COMMAND], capture_output=True, check=True, timeout=MACOS_MOUNT_SECONDS
            ).stdout
        if self._fd is None:
            return b""
        with open(self._fd, "rb", closefd=False) as table:
            table.seek(0)
            return table.read()


def remote_type(path: str) -> str | None:
    """The type of the file system that a path lies on, if other hosts may share it."""
    with contextlib.closing(MountTable()) as table:
        table.refresh()
        mount = table.mount_of(os.path.realpath(path))
    return mount.type if mount and mount.is_remote else None


def remote_roots(roots: list[str]) -> list[str]:
    """The roots that lie on, or hold, a file system that other hosts may share."""
    with contextlib.closing(MountTable()) as table:
        table.refresh()
        mounts = {root: table.mounts_of_root(root, real_root(root)).values() for root in roots}
    return [root for root in roots if any(mount.is_remote for mount in mounts[root])]


def _parse_linux(text: bytes) -> list[Mount]:
    """Parse proc_pid_mountinfo(5). A mount that a later one hides, on it or above it, is left out."""
    rows = [[_unescaped(field) for field in line.split(b" ")] for line in text.split(b"\n") if line]
    by_id, children = {row[0]: row for row in rows}, {(row[1], row[4]) for row in rows if row[0] != row[1]}

    def is_visible(row: list[str]) -> bool:
        while (parent := by_id.get(row[1], row)) is not row:
            above = row[4]
            while above != parent[4] and (above := os.path.dirname(above)) != "/":
                if (parent[0], above) in children:
                    return False
            row = parent
        return True

    def depth(row: list[str]) -> int:
        count, point = 0, row[4]
        while row[4] == point and (parent := by_id.get(row[1], row)) is not row:
            covered = os.path.normpath(f"{parent[3]}/{point[len(parent[4]) :]}").lstrip("/")
            count += (row[2], row[3].lstrip("/")) != (parent[2], covered)
            row = parent
        return count

    mounts = []
    for row in rows:
        if ((row[0], row[4]) not in children or row[4] == "/") and is_visible(row):
            kind, source = row[row.index("-", 6) + 1 :][:2]
            device = os.makedev(*map(int, row[2].split(":")))
            mounts.append(Mount(row[4], kind, source, row[3], row[0], depth(row), device))
    return mounts


def _unescaped(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field))


def _parse_macos(text: bytes) -> list[Mount]:
    """Parse lines such as `//user@server/share on /Volumes/share (smbfs, nodev, nosuid)`."""
    lines = re.findall(r"(?m)^(.*?) on (/.*) \(([^,()]+)[^()]*\)$", os.fsdecode(text))
    return [Mount(point, kind, source, "/", source) for source, point, kind in lines]
