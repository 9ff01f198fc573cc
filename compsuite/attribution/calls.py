"""A system call as auditd has logged it, and what it did to each file."""

import enum
from operator import attrgetter

AUDIT_KEY = "compsuite"
"""The key of the audit rules that `compsuite service audit-rules` prints."""
FORK_KEY = "compsuite-fork"
"""The key of those among them that log the start of a process."""

FileId = tuple[int, int]
"""A device and an inode number."""


class Effect(enum.Enum):
    """What a call did to a file."""

    CREATE = enum.auto()
    """It made a new file. Whatever had the inode number before is gone."""
    LINK = enum.auto()
    RENAME_TO = enum.auto()
    RENAME_FROM = enum.auto()
    UNLINK = enum.auto()
    """It removed a name, or renamed another file over it."""
    OPEN = enum.auto()
    """It opened the file for writing. The log does not say whether anything was written, or when."""
    TRUNCATE = enum.auto()
    CHMOD = enum.auto()
    CHOWN = enum.auto()
    XATTR = enum.auto()
    UTIME = enum.auto()
    UNKNOWN = enum.auto()


# These are tuples because an enum's members are slow to hash.
ARRIVALS = Effect.CREATE, Effect.RENAME_TO, Effect.LINK
DEPARTURES = Effect.UNLINK, Effect.RENAME_FROM
NAME_CHANGES = ARRIVALS + DEPARTURES
OPENS = Effect.CREATE, Effect.OPEN, Effect.TRUNCATE
ATTRIBUTE_CHANGES = Effect.CHMOD, Effect.CHOWN, Effect.XATTR, Effect.UTIME


class FileCall:
    """One system call's effect on one file. A rename, for example, gives one touch for each of its names."""

    __slots__ = (
        "audit_id",
        "effect",
        "file",
        "folders",
        "is_used",
        "ms",
        "name",
        "order",
        "process",
        "source",
    )

    def __init__(
        self,
        audit_id: bytes,
        ms: int,
        process: bytes,
        effect: Effect,
        file: FileId,
        name: bytes | None,
        folders: tuple[FileId, ...] = (),
    ) -> None:
        self.audit_id = audit_id
        self.ms = ms
        """When the call began, in Unix milliseconds."""
        self.process = process
        """The part of the SYSCALL line that describes the process. It is empty if that line is missing."""
        self.effect = effect
        self.file = file
        self.name = name
        """The last part of the name. The log has none for a descriptor, or a path that ends in a slash."""
        self.folders = folders
        """The name's folder. A rename between two folders has both: the log does not say which is which."""
        self.source: FileCall | None = None
        """For RENAME_TO and LINK, the name that the file had."""
        self.order = 0
        """Its position in the history."""
        self.is_used = False
        """Whether an event has been attributed to it."""

    @property
    def has_exact_name(self) -> bool:
        return self.name is not None and len(self.folders) == 1


by_order = attrgetter("order")
