"""The self-check of a reflection: whether `escalations.log` holds exactly the period's Errors."""

from typing import NamedTuple

from compsuite.provenance import read_file
from compsuite.provenance.folder import LogFolder
from compsuite.records import layout
from compsuite.records.fields import Record
from compsuite.records.record import MAX_LINE_BYTES, read_record
from compsuite.state.tallies import ReflectionPeriod, chain_digest


class SelfCheck(NamedTuple):
    """The result of a self-check."""

    passed: bool
    lines: int
    """How many lines `escalations.log` gained in the period."""
    read: Record
    """The READ record for the check's own read of the file."""


def self_check(folder: LogFolder, period: ReflectionPeriod) -> SelfCheck:
    """Read what `escalations.log` gained in the period, and compare its digest with that of the Errors."""
    digest, count, rest = "", 0, b""

    def on_chunk(chunk: bytes) -> None:
        nonlocal digest, count, rest
        *lines, rest = (rest[-MAX_LINE_BYTES:] + chunk).split(b"\n")
        count += len(lines)
        for line in lines:
            digest = chain_digest(digest, line + b"\n")

    start = period.escalations_offset
    reading = read_file(folder / layout.ESCALATIONS, on_chunk, offset=start)
    read = read_record(layout.ESCALATIONS, "self-check", reading.sha256, reading.size, reading.error, start)
    is_long_enough = reading.after is not None and reading.after.st_size >= start
    return SelfCheck(is_long_enough and not rest and digest == period.errors_digest, count, read)
