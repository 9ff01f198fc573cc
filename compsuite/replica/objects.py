"""An object's bytes: a gzip file that holds a part of one file of the ledger, and has that file's name."""

import importlib
import struct
import zlib
from types import ModuleType
from typing import NamedTuple

from compsuite.records import layout
from compsuite.records.record import MAX_COMMIT_BYTES

PART_BYTES = 8 << 20
"""A part ends at the last SEAL within this size, which a burst's commits fit into."""
MAX_PART_BYTES = MAX_COMMIT_BYTES + (4 << 20)
"""The same for a part whose first commit is larger."""
MAX_OBJECT_BYTES = MAX_PART_BYTES + (4 << 20)
LEVEL = 1
# The magic number, the method "deflate", and the flag that a name follows the header's ten bytes (RFC 1952).
_HEADER = b"\x1f\x8b\x08\x08"
_HEADER_BYTES = 10
_MAX_NAME_BYTES = 100


class Part(NamedTuple):
    """The next bytes of a ledger file or a base file, whose name is given without its folder."""

    file: str
    data: bytes

    @property
    def is_base(self) -> bool:
        return self.file.startswith("base-")


class BadObject(Exception):
    """An object is not one that a host writes. The message says what was found instead."""


def pack(part: Part) -> bytes:
    deflate = _fastest_zlib()
    compressor = deflate.compressobj(LEVEL, zlib.DEFLATED, -zlib.MAX_WBITS)
    header = _HEADER.ljust(_HEADER_BYTES, b"\0") + part.file.encode() + b"\0"
    trailer = struct.pack("<II", deflate.crc32(part.data), len(part.data))
    return b"".join([header, compressor.compress(part.data), compressor.flush(), trailer])


def unpack(stored: bytes) -> Part:
    """The part in an object, which may hold anything. Raises BadObject."""
    if not stored.startswith(_HEADER):
        raise BadObject("it is no gzip file with the name of a ledger file")
    name = stored[_HEADER_BYTES : _HEADER_BYTES + _MAX_NAME_BYTES].partition(b"\0")[0].decode("latin-1")
    is_known = layout.LEDGER_FILE.fullmatch(name) or layout.BASE_FILE.fullmatch(name)
    if not is_known or name.endswith(".gz") or not name.isascii():
        raise BadObject(f"it names {name!a}, which is no ledger file")
    decompressor = zlib.decompressobj(16 + zlib.MAX_WBITS)
    try:
        data = decompressor.decompress(stored, MAX_PART_BYTES + 1)
    except zlib.error as error:
        raise BadObject(f"it is a broken gzip file ({error})") from None
    if len(data) > MAX_PART_BYTES:
        raise BadObject(f"it unpacks to more than {MAX_PART_BYTES >> 20} MiB")
    if not decompressor.eof or decompressor.unused_data:
        raise BadObject("it is cut short, or has bytes after its end")
    if not data:
        raise BadObject("it is empty")
    return Part(name, data)


def _fastest_zlib() -> ModuleType:
    """ISA-L where it has a wheel. zlib takes several times as long, which would show in a first scan."""
    try:
        return importlib.import_module("isal.isal_zlib")
    except ImportError:
        return zlib
