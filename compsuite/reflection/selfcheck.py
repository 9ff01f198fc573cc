"""The self-check: are the window's Errors the lines that are really in `escalations.log`?"""

from typing import NamedTuple

from compsuite.provenance import read_file
from compsuite.provenance.folder import LogFolder
from compsuite.records import layout
from compsuite.records.record import MAX_LINE_BYTES, Record, read_record
from compsuite.state.tallies import ReflectionPeriod, chain_digest


class SelfCheck(NamedTuple):
    passed: bool
    lines: int
    read: Record


def self_check(folder: LogFolder, window: ReflectionPeriod) -> SelfCheck:
    digest, count, rest = "", 0, b""

    def take(chunk: bytes) -> None:
        nonlocal digest, count, rest
        *lines, rest = (rest[-MAX_LINE_BYTES:] + chunk).split(b"\n")
        count += len(lines)
        for line in lines:
            digest = chain_digest(digest, line + b"\n")

    start = window.escalations_offset
    reading = read_file(folder / layout.ESCALATIONS, take, offset=start)
    read = read_record(layout.ESCALATIONS, "self-check", reading.sha256, reading.size, reading.error, start)
    whole = reading.after is not None and reading.after.st_size >= start
    return SelfCheck(whole and not rest and digest == window.errors_digest, count, read)
