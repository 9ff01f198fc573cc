"""Helpers that build Markdown, in which no file name can turn into markup."""

import re
from collections.abc import Iterable, Mapping, Sequence

from compsuite.records.severity import Severity
from compsuite.records.text import quote


def code(text: str) -> str:
    """Format text as a JSON string in a code span.

    Characters that could end the span or a table cell, or open an HTML tag, are escaped.
    """
    return "`" + re.sub(r"[`|<]", lambda match: f"\\u{ord(match[0]):04x}", quote(text)) + "`"


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format a table, or return "None." if it has no rows."""
    lines = [f"| {' | '.join(map(str, row))} |" for row in rows]
    return "\n".join([f"| {' | '.join(head)} |", "|" + "---|" * len(head), *lines]) if lines else "None."


def severity_table(counts: Mapping[str, int]) -> str:
    return table(["Severity", "Events"], [(severity, counts.get(severity, 0)) for severity in Severity])


def page(*blocks: str) -> bytes:
    """Join blocks, such as headings and paragraphs, into the bytes of a file."""
    return ("\n\n".join(blocks) + "\n").encode()
