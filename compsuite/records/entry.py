"""What is known of one path. The index keeps it packed, because it may hold millions."""

import os
import stat
import struct
from typing import Any, NamedTuple

# An entry starts with its signature: mode, size, mtime, ctime, inode. A file is unchanged when these are.
_SIGNATURE = struct.Struct("<IQqqQ")
_FIXED = struct.Struct(_SIGNATURE.format + "IIq??32s8sB")
SIGNATURE_BYTES = _SIGNATURE.size
INODE_BYTES = slice(SIGNATURE_BYTES - 8, SIGNATURE_BYTES)

NO_XATTRS = bytes(8)
# No real ctime equals this, so an entry that has it is read again at the next look.
UNTRUSTED_CTIME = 0
_MAX_SIZE = 2**53
_MAX_NANOSECONDS = 2**63 - 1

# A file that is renamed over another this soon after it was created is a save through a temporary name.
SAVE_SECONDS = 3600

PLAIN, EXECUTABLE, SCRIPT = range(3)
_IS_NEW = 0x80  # Packed into one byte with those.
CONTENT_FACTS = {EXECUTABLE: "executable-content", SCRIPT: "script"}

TYPE_NAMES = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "dir",
    stat.S_IFLNK: "symlink",
    stat.S_IFIFO: "fifo",
    stat.S_IFSOCK: "socket",
    stat.S_IFCHR: "device",
    stat.S_IFBLK: "device",
}


class Entry(NamedTuple):
    mode: int
    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int
    uid: int
    gid: int
    since: int = 0
    """When the file's age starts, in seconds: its first record, or its mtime at baseline."""
    unreadable: bool = False
    sha256: bytes | None = None
    xattrs: bytes = NO_XATTRS
    link_target: str | None = None
    content: int = PLAIN
    is_new: bool = False
    """Whether `since` is the time of a `created` event, and was under SAVE_SECONDS ago at the last event."""

    @property
    def type(self) -> str:
        return type_of(self.mode)

    @property
    def signature(self) -> bytes:
        return _SIGNATURE.pack(*self[:5])

    def pack(self) -> bytes:
        return pack(*self)


def type_of(mode: int) -> str:
    return TYPE_NAMES.get(stat.S_IFMT(mode), "device")


def pack(*fields: Any) -> bytes:
    """From all of an entry's fields, without the cost of making one."""
    sha256, xattrs, link_target, content, is_new = fields[9:]
    fixed = _FIXED.pack(*fields[:9], sha256 is not None, sha256 or b"", xattrs, content | _IS_NEW * is_new)
    return fixed if link_target is None else fixed + os.fsencode(link_target)


def unpack(packed: bytes) -> Entry:
    *head, hashed, sha256, xattrs, kind = _FIXED.unpack_from(packed)
    link_target = os.fsdecode(packed[_FIXED.size :]) or None
    content, is_new = kind & ~_IS_NEW, kind >= _IS_NEW
    return Entry._make((*head, sha256 if hashed else None, xattrs, link_target, content, is_new))


def mode_of(packed: bytes) -> int:
    """The mode in a packed entry or a signature."""
    return int.from_bytes(packed[:4], "little")


def is_folder(packed: bytes | None) -> bool:
    return packed is not None and stat.S_ISDIR(mode_of(packed))


def stat_fields(found: os.stat_result) -> tuple[int, int, int, int, int]:
    """A signature's fields. A user can set a size or an mtime that no log field holds; those are clamped."""
    size, mtime_ns = found.st_size, found.st_mtime_ns
    if size > _MAX_SIZE or not -_MAX_NANOSECONDS <= mtime_ns <= _MAX_NANOSECONDS:
        size, mtime_ns = min(size, _MAX_SIZE), max(-_MAX_NANOSECONDS, min(mtime_ns, _MAX_NANOSECONDS))
    return found.st_mode, size, mtime_ns, found.st_ctime_ns, found.st_ino


def signature_of(found: os.stat_result) -> bytes:
    """This runs for every name in every pass, so the usual case makes no further call."""
    size, mtime_ns = found.st_size, found.st_mtime_ns
    if size <= _MAX_SIZE and 0 <= mtime_ns <= _MAX_NANOSECONDS:
        return _SIGNATURE.pack(found.st_mode, size, mtime_ns, found.st_ctime_ns, found.st_ino)
    return _SIGNATURE.pack(*stat_fields(found))


def entry_fields(
    found: os.stat_result, unreadable: bool = False, xattrs: bytes = NO_XATTRS, link_target: str | None = None
) -> tuple[Any, ...]:
    """The fields of an entry with no hash, as a plain tuple that a worker can send."""
    owner = found.st_uid, found.st_gid
    return *stat_fields(found), *owner, 0, unreadable, None, xattrs, link_target, PLAIN, False
