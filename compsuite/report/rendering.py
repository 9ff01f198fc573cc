"""What all HTML pages share: the style, the templates' filters, and the escaping of every value."""

import base64
import hashlib
import shlex
from importlib import resources

import jinja2
from markupsafe import Markup

from compsuite.records.text import escape_controls
from compsuite.records.times import duration, now
from compsuite.version import __version__

MAX_CHARACTERS = 4096
_KEPT_AT_EACH_END = 2000


def page_template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        finalize=_as_safe_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "moment": _moment,
        "number": _number,
        "percent": _percent,
        "duration": duration,
        "quote": shlex.quote,
    }
    return environment.get_template(name)


def shared_values() -> dict[str, object]:
    """The variables that every page has."""
    style = resources.files(__package__).joinpath("templates/page.css").read_text("utf-8")
    return {
        "style": Markup(style),
        "style_hash": base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        "made": now(),
        "version": __version__,
    }


def shortened(text: str) -> str:
    """The text, without its middle if it is too long to show."""
    if len(text) <= MAX_CHARACTERS:
        return text
    cut = len(text) - 2 * _KEPT_AT_EACH_END
    return f"{text[:_KEPT_AT_EACH_END]}[… {cut:,} characters left out …]{text[-_KEPT_AT_EACH_END:]}"


def _as_safe_text(value: object) -> object:
    """A value as safe text. Every value passes through here before it is HTML-escaped, so no template can
    forget it.
    """
    if isinstance(value, Markup):
        return value
    # Unlike `records.text.as_text`, this ignores the locale: the page is always UTF-8.
    text = shortened(str(value)).encode(errors="surrogateescape").decode(errors="backslashreplace")
    return escape_controls(text)


def _moment(ts: str) -> str:
    return ts[:19].replace("T", " ")


def _number(count: int, noun: str = "") -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}" if noun else f"{count:,}"


def _percent(share: float) -> str:
    """A share in percent, rounded down, so that only a period without any gap reads 100%."""
    return "100%" if share >= 1 else f"{int(max(0, share) * 1000) / 10}%"
