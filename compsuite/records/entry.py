"""An index entry: the recorded metadata and hash of one path.

The index may hold millions of entries, so it keeps each one packed into bytes.
"""

import os
import stat
import struct
from typing import Any, NamedTuple

# A packed entry starts with its signature: mode, size, mtime, ctime and inode. A file whose signature is
# unchanged counts as unchanged, and is not read again.
_SIGNATURE = struct.Struct("<IQqqQ")
_FIXED_FIELDS = struct.Struct(_SIGNATURE.format + "IIq??32s8sB")
SIGNATURE_BYTES = _SIGNATURE.size
INODE_BYTES = slice(SIGNATURE_BYTES - 8, SIGNATURE_BYTES)

NO_XATTRS = bytes(8)
# No real ctime equals this, so a file whose entry has it is read again the next time it is examined.
UNTRUSTED_CTIME = 0
_MAX_SIZE = 2**53
_MAX_NANOSECONDS = 2**63 - 1

# Many programs save a file by writing a temporary one and renaming it over the old one. A rename counts as
# such a save if it comes within this many seconds of the temporary file's creation.
SAVE_SECONDS = 3600

# The values of `Entry.content`.
PLAIN, EXECUTABLE, SCRIPT = range(3)
_IS_NEW = 0x80  # The bit for `Entry.is_new`, which is packed into one byte with `content`.
CONTENT_FACTS = {EXECUTABLE: "executable-content", SCRIPT: "script"}
"""The name of each kind of content in a rule's `when` list and in the ledger."""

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
    """What is recorded about one path. The first five fields are its signature."""

    mode: int
    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int
    uid: int
    gid: int
    since: int = 0
    """The Unix time from which the file's age is counted: that of its first event, or its mtime at
    baseline."""
    unreadable: bool = False
    sha256: bytes | None = None
    xattrs: bytes = NO_XATTRS
    """A short hash of the extended attributes."""
    link_target: str | None = None
    content: int = PLAIN
    """What the file's first bytes show it to be: PLAIN, EXECUTABLE or SCRIPT."""
    is_new: bool = False
    """Whether its last event came within SAVE_SECONDS of its creation, so that it may be a temporary file."""

    @property
    def type(self) -> str:
        return type_of(self.mode)

    @property
    def signature(self) -> bytes:
        return _SIGNATURE.pack(*self[:5])

    def pack(self) -> bytes:
        return pack(*self)


def type_of(mode: int) -> str:
    """Return the name that the logs use for the file type in a `st_mode`."""
    return TYPE_NAMES.get(stat.S_IFMT(mode), "device")


def pack(*fields: Any) -> bytes:
    """Pack all the fields of an entry, given in order. This saves the cost of making an `Entry` first."""
    sha256, xattrs, link_target, content, is_new = fields[9:]
    fixed = _FIXED_FIELDS.pack(
        *fields[:9], sha256 is not None, sha256 or b"", xattrs, content | _IS_NEW * is_new
    )
    return fixed if link_target is None else fixed + os.fsencode(link_target)


def unpack(packed: bytes) -> Entry:
    """Turn the bytes that `pack` made back into an entry."""
    *head, has_hash, sha256, xattrs, content_byte = _FIXED_FIELDS.unpack_from(packed)
    link_target = os.fsdecode(packed[_FIXED_FIELDS.size :]) or None
    content, is_new = content_byte & ~_IS_NEW, content_byte >= _IS_NEW
    return Entry._make((*head, sha256 if has_hash else None, xattrs, link_target, content, is_new))


def mode_of(packed: bytes) -> int:
    """Return the mode in a packed entry or in a signature."""
    return int.from_bytes(packed[:4], "little")


def is_folder(packed: bytes | None) -> bool:
    """Whether a packed entry is that of a folder. None, for a path without an entry, is not."""
    return packed is not None and stat.S_ISDIR(mode_of(packed))


def stat_fields(status: os.stat_result) -> tuple[int, int, int, int, int]:
    """Return the fields of a signature from the result of `stat`.

    A user can give a file a size or an mtime too large for the log's fields, so these two are clamped.
    """
    size, mtime_ns = status.st_size, status.st_mtime_ns
    if size > _MAX_SIZE or not -_MAX_NANOSECONDS <= mtime_ns <= _MAX_NANOSECONDS:
        size, mtime_ns = min(size, _MAX_SIZE), max(-_MAX_NANOSECONDS, min(mtime_ns, _MAX_NANOSECONDS))
    return status.st_mode, size, mtime_ns, status.st_ctime_ns, status.st_ino


def signature_of(status: os.stat_result) -> bytes:
    """Return the packed signature for the result of `stat`.

    This runs for every path in every scan, so the usual case avoids the call of `stat_fields`.
    """
    size, mtime_ns = status.st_size, status.st_mtime_ns
    if size <= _MAX_SIZE and 0 <= mtime_ns <= _MAX_NANOSECONDS:
        return _SIGNATURE.pack(status.st_mode, size, mtime_ns, status.st_ctime_ns, status.st_ino)
    return _SIGNATURE.pack(*stat_fields(status))


def entry_fields(
    status: os.stat_result,
    unreadable: bool = False,
    xattrs: bytes = NO_XATTRS,
    link_target: str | None = None,
) -> tuple[Any, ...]:
    """Return the fields of an entry without a hash, as a plain tuple that a worker process can send."""
    owner = status.st_uid, status.st_gid
    return *stat_fields(status), *owner, 0, unreadable, None, xattrs, link_target, PLAIN, False
