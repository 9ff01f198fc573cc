"""What a replica needs of the place where it is kept."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from compsuite.errors import CannotWork


class StoreError(CannotWork):
    """The store cannot be reached, or has refused a request. The message holds no secret."""


class Credentials(NamedTuple):
    """What a credentials file gives. The last two may be empty."""

    key_id: str
    secret: str
    token: str
    region: str


class StoredObject(NamedTuple):
    """One name in a store. Where the store keeps versions, all but `change` is of the first one."""

    key: str
    """The name below the replica's URL."""
    size: int = 0
    time: float = 0
    """When the store got it, by the store's own clock, in Unix seconds."""
    version: str = ""
    """What `Store.get` needs to find this version."""
    stamp: str = ""
    """A value that changes with the content."""
    change: str = ""
    """What was done to it later, as in `was overwritten at ...`. Empty if nothing was."""
    is_readable: bool = True
    """False if nothing is left of it, or if it is no regular file. `change` then says so."""


class Store(Protocol):
    """A folder or a bucket. Each method raises StoreError, and may be called from several threads."""

    is_remote: bool
    """False for a folder. That answers at once, and looks empty while its volume is not mounted."""

    def top_names(self) -> list[str]:
        """The names directly below the URL. Those of folders end in a slash."""

    def objects(self, prefix: str, first: str = "") -> Iterator[StoredObject]:
        """The objects below a folder in the order of their keys, from the key `first` on."""

    def has(self, key: str) -> bool: ...

    def get(self, key: str, limit: int, version: str = "") -> bytes:
        """The first `limit` bytes of an object."""

    def put_new(self, key: str, data: bytes) -> bool:
        """Store an object whole and durably, unless that key is taken. Returns whether it was stored."""
