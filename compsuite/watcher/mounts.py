"""Linux's mount table: the mounts below a root, and whether events can be trusted on them."""

import contextlib
import os
import re

from compsuite.paths.tree import is_within, nearest

MOUNT_TABLE = "/proc/self/mountinfo"
# Another host, or a program behind FUSE, can write to these without this kernel's knowing.
_REMOTE = re.compile(
    r"nfs4?|cifs|smb3?|smbfs|fuse(blk|\..*)?|9p|virtiofs|vboxsf|vmhgfs|prl_fs|drvfs"
    r"|ceph|lustre|gfs2|ocfs2|afs|coda|gpfs|beegfs|pvfs2|orangefs|ncpfs"
)


def read_mounts() -> dict[str, tuple[str, str]]:
    """The id and the file system type at each mount point. Empty on other systems."""
    mounts = {}
    with contextlib.suppress(FileNotFoundError), open(MOUNT_TABLE, "rb") as table:
        for line in table:
            fields = line.split(b" ")
            point = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), fields[4])
            mounts[os.fsdecode(point)] = fields[0].decode(), os.fsdecode(fields[fields.index(b"-", 6) + 1])
    return mounts


def mounts_of(root: str, real_root: str, mounts: dict[str, tuple[str, str]]) -> dict[str, tuple[str, str]]:
    """The mount that holds the root and those below it, by their paths under the root's own name."""
    below = {
        root + point[len(real_root) :]: mount
        for point, mount in mounts.items()
        if is_within(point, real_root)
    }
    holder = nearest(real_root, mounts)
    return below | ({root: mounts[holder]} if holder else {})


def is_remote(file_system: str) -> bool:
    return _REMOTE.fullmatch(file_system) is not None
