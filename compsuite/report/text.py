"""Values as the page spells them."""

from markupsafe import Markup

from compsuite.records.text import escape_controls

MAX_CHARACTERS = 4096
_KEPT_AT_EACH_END = 2000


def shown(value: object) -> object:
    """Every value passes through here before it is escaped, so no template can forget it."""
    if isinstance(value, Markup):
        return value
    # The page is UTF-8 in every locale, so only bytes that were not decoded are spelled as \xNN.
    text = shortened(str(value)).encode(errors="surrogateescape").decode(errors="backslashreplace")
    return escape_controls(text)


def shortened(text: str) -> str:
    if len(text) <= MAX_CHARACTERS:
        return text
    cut = len(text) - 2 * _KEPT_AT_EACH_END
    return f"{text[:_KEPT_AT_EACH_END]}[… {cut:,} characters left out …]{text[-_KEPT_AT_EACH_END:]}"


def moment(ts: str) -> str:
    return ts[:19].replace("T", " ")


def number(count: int, noun: str = "") -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}" if noun else f"{count:,}"


def percent(share: float) -> str:
    """Rounded down, so that only a period without any gap reads 100%."""
    return "100%" if share >= 1 else f"{int(max(0, share) * 1000) / 10}%"
