"""Decides whether the folder that is found at a volume's path may stand for the one recorded there.

| What is found there                                      | Verdict                                      |
|----------------------------------------------------------|----------------------------------------------|
| the same folder on the same file system                  | accepted                                     |
| whatever lies where the volume's mount was taken away    | lost                                         |
| another folder, and no file is recorded below the path   | accepted                                     |
| another folder, which is empty                           | lost                                         |
| another folder on the same mount, or a link's new target | accepted: a copy, or a new release           |
| another file system                                      | accepted if it has half the recorded names   |
"""

import os

from compsuite.paths.tree import is_within
from compsuite.state.coverage import VolumeIdentity
from compsuite.watcher.mounts import Mount, MountTable
from compsuite.watcher.worker.volume import FolderInfo

MIN_SHARE_OF_A_COPY = 0.5
MOUNTED_OVER = VolumeIdentity(0, 0)
"""The identity recorded for a plain folder that a mount has covered.

With it, the folder counts as restored once that mount is gone.
"""

ACCEPTED, NEEDS_SAMPLE = "", "?"
_EMPTY = "another, empty folder is in its place"
_OTHER = "another file system is in its place, and most of the recorded files are not on it"


def identity_of(found: FolderInfo, mount: Mount | None) -> VolumeIdentity:
    """The identity to record for a folder that lies on `mount`."""
    device, inode, fsid = found.folder_id
    if mount is None:
        return VolumeIdentity(device, inode, f"{fsid or device:x}", found.real_path, "/", "/")
    # Device numbers change from boot to boot. A UUID does not, nor does the name of a server's export.
    name = mount.source if mount.is_remote else found.uuid or f"{fsid or device:x}"
    place = found.real_path, mount.point, mount.root, mount.depth
    return VolumeIdentity(device, inode, f"{mount.type}:{name}", *place)


def why_lost(
    volume: str, known: VolumeIdentity, found: FolderInfo, has_files: bool, table: MountTable
) -> str:
    """Compare the folder that was found with the `known` one, and say in words why the volume is lost.

    Return ACCEPTED if it is not, and NEEDS_SAMPLE if that depends on which recorded names are there.
    """
    mount = table.mount_of(found.real_path)
    now = identity_of(found, mount)
    is_alike = known.filesystem == now.filesystem if known.filesystem else known.device == now.device
    # Without a UUID, two file systems may get the same id by chance. So an empty folder is accepted here only
    # if its device number is unchanged too.
    if is_alike and known.inode == now.inode and (known.device == now.device or not found.is_empty):
        return ACCEPTED
    point = known.mount_point
    is_in_old_place = bool(point) and any(
        is_within(it, point) for it in (now.real_path, volume, *found.links)
    )
    # A sandbox binds folders onto themselves. Such a mount comes and goes, and changes nothing.
    is_same_mount = is_alike and (not point or _path_on_disk(known, now) == _path_on_disk(now, now))
    is_uncovered = point not in table.mounts or table.mounts[point].depth < known.mount_depth
    if is_in_old_place and point != "/" and is_uncovered and not is_same_mount:
        return f"the file system that held it is no longer mounted on {point}"
    if not has_files:
        return ACCEPTED
    if found.is_empty:
        return _EMPTY
    # A mount point cannot be swapped by a rename, so there another inode means another disk. On a
    # remote file system it may mean that the server has lost its disk.
    was_swapped = is_same_mount and now.real_path != now.mount_point and not (mount and mount.is_remote)
    has_new_target = (
        bool(point) and now.real_path != known.real_path and (is_alike or now.mount_point != point)
    )
    if was_swapped or has_new_target or point == now.mount_point == "/":
        return ACCEPTED
    if found.share_of_sample is None:
        return NEEDS_SAMPLE
    return ACCEPTED if found.share_of_sample >= MIN_SHARE_OF_A_COPY else _OTHER


def _path_on_disk(mounted_as: VolumeIdentity, folder: VolumeIdentity) -> str | None:
    """Return the folder's path within its file system, given the mount in `mounted_as`.

    Return None if it lies outside that mount.
    """
    if not is_within(folder.real_path, mounted_as.mount_point):
        return None
    below = os.path.relpath(folder.real_path, mounted_as.mount_point)
    return os.path.normpath(os.path.join(mounted_as.mount_root, below))
