"""File names as text. A name is any bytes; a log line is UTF-8 that must not drive a terminal."""

import base64
import os
import re
from collections.abc import Iterable
from typing import Any

import orjson

# C0 and C1 controls, DEL, line and paragraph separators, and bidirectional controls.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")
_DELETE = 0x7F


def as_text(name: str) -> str:
    r"""The name with `\xNN` for each byte that is not UTF-8."""
    return name if name.isascii() else _bytes_of(name).decode("utf-8", "backslashreplace")


def _bytes_of(name: str) -> bytes:
    try:
        return os.fsencode(name)
    except UnicodeEncodeError:
        # Text from a config, under a locale that has no such character.
        return name.encode("utf-8", "surrogateescape")


def put_name(fields: dict[str, Any], key: str, name: str) -> None:
    """Store a name under `key`, and its exact bytes under `key_b64` where the text loses them."""
    fields[key] = text = as_text(name)
    if text is not name and text.encode() != (raw := _bytes_of(name)):
        fields[f"{key}_b64"] = base64.b64encode(raw).decode()


def get_name(fields: dict[str, Any], key: str) -> str:
    """The name that `put_name` stored."""
    text: str = fields[key]
    if "\\" in text and (exact := fields.get(f"{key}_b64")):
        return os.fsdecode(base64.b64decode(exact))
    return text if text.isascii() else os.fsdecode(text.encode())


def escape_controls(text: str) -> str:
    r"""The text with `\uNNNN` for each character that could break a line or drive a terminal."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def dumps(value: Any) -> bytes:
    """Compact JSON on one line, safe to print."""
    data = orjson.dumps(value)
    return data if data.isascii() and _DELETE not in data else escape_controls(data.decode()).encode()


def dumps_lines(values: Iterable[Any]) -> bytes:
    """`dumps` and a newline for each value. Nearly always, one look at the whole shows that all are safe."""
    data = bytearray()
    for value in values:
        data += orjson.dumps(value, None, orjson.OPT_APPEND_NEWLINE)
    if data.isascii() and _DELETE not in data:
        return bytes(data)
    return "\n".join(map(escape_controls, data.decode().split("\n"))).encode()


def quote(text: str) -> str:
    return dumps(text).decode()
