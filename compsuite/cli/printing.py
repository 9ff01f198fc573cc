"""Short answers, printed so that no name in them can drive a terminal."""

import sys
from typing import Any, TextIO


def show(*lines: str | dict[str, Any], to: TextIO | None = None) -> None:
    """Text as inert text, and objects as JSON."""
    from compsuite.records.text import as_text, dumps, escape_controls

    out = (to or sys.stdout).buffer
    for line in lines:
        out.write((escape_controls(as_text(line)).encode() if isinstance(line, str) else dumps(line)) + b"\n")
    out.flush()
