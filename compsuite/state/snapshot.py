"""The state as a file: the checkpoint, and the base file of a prune. Streamed both ways."""

import binascii
import itertools
from collections.abc import Iterator
from typing import IO, Any

import orjson

from compsuite.provenance import ReadResult, read_file
from compsuite.records.record import FORMAT, MALFORMED, Position
from compsuite.records.text import dumps, get_name, put_name
from compsuite.state.codec import POSITION, decode_state, encode_state
from compsuite.state.index import Deletions
from compsuite.state.state import State

ENTRIES_PER_LINE = 2000
MAX_LINE_BYTES = 64 << 20


def snapshot_lines(state: State, header_fields: dict[str, Any] | None = None) -> Iterator[bytes]:
    header = {
        "format": FORMAT,
        "through": POSITION.encode(state.position),
        "summary": {"ts": state.activity.last_ts, "entries": len(state.index)},
    }
    yield dumps(header | (header_fields or {}))[:-1] + b",\n"
    yield b'"state":%b,\n' % dumps(encode_state(state))
    roots = {root: _base64(packed) for root, packed in state.index.roots.items()}
    yield b'"roots":%b,\n' % dumps(roots)
    yield b'"deletions":%b,\n"index":[' % dumps(_base64(state.index.deletions.pack()))
    separator = b"\n"
    for folder, entries in state.index.folders.items():
        names, values = iter(entries), iter(entries.values())
        while some := list(itertools.islice(names, ENTRIES_PER_LINE)):
            line: dict[str, Any] = {}
            put_name(line, "folder", folder)
            put_name(line, "names", "/".join(some))
            packed = itertools.islice(values, len(some))
            line["entries"] = [_base64(entry) for entry in packed]
            yield separator + dumps(line)
            separator = b",\n"
    yield b"\n]}\n"


def _base64(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()


def load_snapshot(path: str) -> tuple[State | None, dict[str, Any], ReadResult]:
    """The state, or None if the file makes no sense, and its header. Trust them only for a sealed hash."""
    loader = _Loader()
    reading = read_file(path, loader.feed)
    return (loader.state if loader.complete and not reading.error else None), loader.header, reading


def load_head(file: IO[bytes]) -> State | None:
    """The state without its index, from the first two lines alone. Nothing vouches for it."""
    loader = _Loader()
    loader.feed(file.readline(MAX_LINE_BYTES) + file.readline(MAX_LINE_BYTES))
    return loader.state if loader.state.activity.last_ts else None


class _Loader:
    def __init__(self) -> None:
        self.state = State()
        self.header: dict[str, Any] = {}
        self.complete = False
        self._broken = False
        self._rest = b""

    def feed(self, chunk: bytes) -> None:
        if self._broken:
            return
        *lines, self._rest = (self._rest + chunk).split(b"\n")
        try:
            for line in lines:
                self._take(line.removesuffix(b","))
        except MALFORMED:
            self._broken = True
        self._broken |= len(self._rest) > MAX_LINE_BYTES

    def _take(self, line: bytes) -> None:
        state = self.state
        if line.startswith(b'{"folder":'):
            part = orjson.loads(line)
            entries = zip(
                get_name(part, "names").split("/"), map(binascii.a2b_base64, part["entries"]), strict=True
            )
            state.index.put_all(get_name(part, "folder"), entries)
        elif line.startswith(b'{"format":'):
            self.header = orjson.loads(line + b"}")
            through = self.header["through"]
            state.position = POSITION.decode(through)
            if (
                list(map(type, state.position)) != list(map(type, Position()))
                or not 0 <= through["offset"] < 2**53
            ):
                raise TypeError
        elif line.startswith(b'"state":'):
            decode_state(orjson.loads(line.removeprefix(b'"state":')), self.header["format"], state)
        elif line.startswith(b'"roots":'):
            roots = orjson.loads(line.removeprefix(b'"roots":'))
            state.index.roots = {root: binascii.a2b_base64(entry) for root, entry in roots.items()}
        elif line.startswith(b'"deletions":'):
            packed = binascii.a2b_base64(orjson.loads(line.removeprefix(b'"deletions":')))
            state.index.deletions = Deletions(packed)
        elif line == b"]}":
            self.complete = True
