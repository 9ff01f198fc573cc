"""A reading as one HTML page of bounded size."""

import base64
import hashlib
import shlex
from importlib import resources

import jinja2
from markupsafe import Markup

from compsuite import __version__
from compsuite.errors import CannotWork
from compsuite.records.times import duration, now
from compsuite.report import text
from compsuite.report.cases import MAX_ERRORS
from compsuite.report.reading import Reading
from compsuite.verify import Criterion

MAX_PAGE_BYTES = 4_500_000


def render(reading: Reading) -> bytes:
    """Escaping can make a name six times as long, so lists are halved until the page itself fits."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        finalize=text.shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "moment": text.moment,
        "number": text.number,
        "percent": text.percent,
        "duration": duration,
        "quote": shlex.quote,
    }
    template, values = environment.get_template("page.html"), _values(reading)
    for halvings in range(MAX_ERRORS.bit_length()):
        page = bytearray()
        for piece in template.generate(values, limit=MAX_ERRORS >> halvings):
            page += piece.encode()
            if len(page) > MAX_PAGE_BYTES:
                break
        else:
            return bytes(page)
    raise CannotWork("the page would be too large. Give a shorter period with --since and --until.")


def _values(reading: Reading) -> dict[str, object]:
    style = resources.files(__package__).joinpath("templates/page.css").read_text("utf-8")
    board = reading.cases.board
    return {
        "reading": reading,
        "verdict": reading.verdict,
        "timeline": reading.timeline,
        "cases": reading.cases.all(),
        "outcomes": reading.cases.errors_by_outcome(),
        "inferred": [finding for finding in board.open.values() if finding.confidence == "inferred"],
        "windows": list(reading.windows.listed.values()),
        "watched": reading.timeline.share_outside((gap.start, gap.end) for gap in reading.gaps),
        "meanings": {criterion: criterion.meaning for criterion in Criterion},
        "style": Markup(style),
        "style_hash": base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        "made": now(),
        "version": __version__,
    }
