"""Rendering the report as one HTML page of bounded size, and writing it to a file."""

import base64
import hashlib
import os
import shlex
import tempfile
from collections.abc import Iterable
from importlib import resources

import jinja2
from markupsafe import Markup

from compsuite.errors import CannotWork, UsageError, describe
from compsuite.query.roots import check_outside
from compsuite.records.text import escape_controls
from compsuite.records.times import duration, now
from compsuite.report.contents import ReportContents
from compsuite.report.errors import MAX_ERRORS, shortened
from compsuite.verify import Criterion
from compsuite.version import __version__

MAX_PAGE_BYTES = 4_500_000

FILE_MODE = 0o640


def render(contents: ReportContents) -> bytes:
    """The page. Escaping can make a name six times as long, so the lists are halved until it fits."""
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
    template, values = environment.get_template("page.html"), _values(contents)
    for halvings in range(MAX_ERRORS.bit_length()):
        page = bytearray()
        for piece in template.generate(values, limit=MAX_ERRORS >> halvings):
            page += piece.encode()
            if len(page) > MAX_PAGE_BYTES:
                break
        else:
            return bytes(page)
    raise CannotWork("the page would be too large. Give a shorter period with --since and --until.")


def _values(contents: ReportContents) -> dict[str, object]:
    """The variables of the templates."""
    style = resources.files(__package__).joinpath("templates/page.css").read_text("utf-8")
    findings = contents.groups.findings
    return {
        "contents": contents,
        "verdict": contents.verdict,
        "scope": contents.scope,
        "rehash": contents.rehash,
        "timeline": contents.timeline,
        "groups": contents.groups.all(),
        "outcomes": contents.groups.errors_by_outcome(),
        "inferred": [finding for finding in findings.open.values() if finding.confidence == "inferred"],
        "windows": list(contents.windows.listed.values()),
        "watched": contents.timeline.share_outside((gap.start, gap.end) for gap in contents.gaps),
        "meanings": {criterion: criterion.meaning for criterion in Criterion},
        "style": Markup(style),
        "style_hash": base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        "made": now(),
        "version": __version__,
    }


def check_output(output: str, logs: str, roots: Iterable[str], inputs: Iterable[str]) -> str:
    """Check that the page may be written there, and return the path with its links resolved. Raises
    UsageError.
    """
    check_outside(output, logs, roots)
    real = os.path.realpath(output)
    if real in map(os.path.realpath, inputs):
        raise UsageError(f"--output {output} is the config, a key or an anchor; choose another file.")
    if output.endswith("/") or (os.path.exists(output or ".") and not os.path.isfile(real)):
        raise UsageError(f"--output {output} is not a regular file; name one, such as report.html.")
    if not os.path.isdir(os.path.dirname(real)):
        raise UsageError(f"--output {output} is in a folder that does not exist; create it first.")
    return real


def write_atomically(path: str, page: bytes) -> None:
    """Write the page. An earlier file of that name stays until the new one is complete."""
    try:
        with tempfile.TemporaryDirectory(prefix=".compsuite-", dir=os.path.dirname(path)) as scratch:
            staged = os.path.join(scratch, "page")
            with open(os.open(staged, os.O_WRONLY | os.O_CREAT, FILE_MODE), "wb") as file:
                file.write(page)
                file.flush()
                os.fsync(file.fileno())
            os.replace(staged, path)
    except OSError as error:
        raise CannotWork(f"{path}: {describe(error)}. Check its folder's permissions and disk.") from None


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
