"""Helpers that build Markdown, in which no file name can turn into markup."""

import re
from collections.abc import Iterable, Mapping, Sequence

from compsuite.records.severity import Severity
from compsuite.records.text import escape_controls, quote

# What could end a code span or a table cell, or open an HTML tag. No backslash protects these everywhere.
_ENDS_A_SPAN = re.compile(r"[`|<]")
# What could make emphasis, a link, an entity or a formula. An underscore inside a word makes none.
_MAY_BE_MARKUP = re.compile(
    r"[\\*\[\]~&#$@+]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|(?<=\])\(", re.IGNORECASE
)


def code(text: str) -> str:
    """Format a name as a code span. It is a JSON string, in quotes, unless it reads the same without."""
    quoted = _as_code_points(quote(text))
    return f"`{text if text and quoted[1:-1] == text == text.strip() else quoted}`"


def plain(text: str) -> str:
    """Format a sentence as ordinary text, with all that could be markup escaped. It must not start a line."""
    return _as_code_points(escape_controls(_MAY_BE_MARKUP.sub(r"\\\g<0>", text)))


def _as_code_points(text: str) -> str:
    return _ENDS_A_SPAN.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format a table, or return "None." if it has no rows."""
    lines = [f"| {' | '.join(map(str, row))} |" for row in rows]
    return "\n".join([f"| {' | '.join(head)} |", "|" + "---|" * len(head), *lines]) if lines else "None."


def severity_table(counts: Mapping[str, int]) -> str:
    return table(["Severity", "Events"], [(severity, counts.get(severity, 0)) for severity in Severity])


def page(*blocks: str) -> bytes:
    """Join blocks, such as headings and paragraphs, into the bytes of a file."""
    return ("\n\n".join(blocks) + "\n").encode()
