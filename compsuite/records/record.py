"""Ledger records and commits. docs/formats.md lists every field."""

import itertools
import os
import struct
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from compsuite.records.text import put_name

Record = dict[str, Any]

FORMAT = 1
WATCHING_COMMANDS = ("run", "scan")
MAX_LINE_BYTES = 1 << 20
MAX_COMMIT_BYTES = 16 << 20
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, struct.error)
"""What data of the wrong shape raises when it is applied."""


class Position(NamedTuple):
    """The place just after a SEAL line. The default is the place before the first line ever."""

    day: str = ""
    offset: int = 0
    line: int = 0
    commit: int = 0
    hash: str = "0" * 64
    key: str = ""


@dataclass(frozen=True)
class Commit:
    records: list[Record]
    """Without the SEAL. Only a commit read back has `prev`, `parent_run_id`, `seq` and `ts` in them."""
    ts: str
    end: Position
    size: int
    synced: bool
    """Whether the log lines of all earlier commits were on disk when this one was made."""

    @cached_property
    def notable(self) -> dict[int, Record]:
        """The records by their place, less the plain ones, which are nearly all of a burst: the read of
        a file's content, and a Normal file event that no window covers."""
        return {at: record for at, record in enumerate(self.records) if not _is_plain(record)}


def _is_plain(record: Record) -> bool:
    if record["verb"] == "READ":
        return record["detail"] == "content" and "error" not in record
    if record["verb"] != "CLASSIFY" or record["severity"] != "Normal":
        return False
    return record["event"]["event"] != "system" and "window" not in record["event"]


_IDS_AT_ONCE = 512
_ID_FORM = b"xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx "
_VERSION_BITS = bytes(byte & 0x0F | 0x40 for byte in range(256))
_VARIANT_BITS = bytes(byte & 0x3F | 0x80 for byte in range(256))


def _random_ids() -> list[str]:
    """Many at once, a column at a time: `uuid.uuid4` would cost more than all the rest of a record."""
    raw = bytearray(os.urandom(16 * _IDS_AT_ONCE))
    raw[6::16] = raw[6::16].translate(_VERSION_BITS)
    raw[8::16] = raw[8::16].translate(_VARIANT_BITS)
    digits, text = raw.hex().encode(), bytearray(_ID_FORM * _IDS_AT_ONCE)
    for digit, column in enumerate(at for at, byte in enumerate(_ID_FORM) if byte == ord("x")):
        text[column :: len(_ID_FORM)] = digits[digit::32]
    return text.decode().split()


new_id = itertools.chain.from_iterable(iter(_random_ids, None)).__next__
"""A UUID4. For the deciding thread only."""


def new_record(
    verb: str,
    target: str | None,
    detail: str,
    severity: str | None = None,
    sha256: str | None = None,
    size: int | None = None,
) -> Record:
    record: Record = {
        "action_id": new_id(),
        "verb": verb,
        "target": target,
        "severity": severity,
        "sha256": sha256,
        "bytes": size,
        "detail": detail,
    }
    if target is not None and not target.isascii():
        put_name(record, "target", target)
    return record


def read_record(
    target: str, detail: str, sha256: bytes | None, size: int, error: str | None, offset: int = 0
) -> Record:
    """The READ record for what `provenance.read_file` returned."""
    if sha256 is None:
        record = new_record("READ", target, detail)
    else:
        record = new_record("READ", target, detail, None, sha256.hex(), size)
    if error is not None:
        record["error"] = error
    if offset:
        record["offset"] = offset
    return record
