"""Making a report in the test's own process, and reading it as a person would."""

import re
from html.parser import HTMLParser

from typer.testing import CliRunner

from compsuite.cli import app
from tests.verify.forger import Forger, record

HOSTILE = '<img src=x onerror=alert(1)><script>alert(1)<\\script>"&amp;{{7*7}}'


class Page(HTMLParser):
    """The text of each element that has an id, and every tag."""

    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self._texts, self._inside = html, [], {}, []
        self.feed(html)

    def __getitem__(self, id):
        return " ".join("".join(self._texts[id]).split())

    def finding(self, text):
        (found,) = [self[id] for id in self._texts if re.fullmatch(r"finding-\d+", id) and text in self[id]]
        return found

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag in ("body", "section", "article", "nav"):
            self._inside.append(self._texts.setdefault(dict(attributes).get("id", tag), []))
        elif tag in ("th", "td", "dt", "dd", "small", "li"):
            self.handle_data(" ")

    def handle_endtag(self, tag):
        if tag in ("body", "section", "article", "nav"):
            self._inside.pop()

    def handle_data(self, data):
        for texts in self._inside:
            texts.append(data)


def invoke(*arguments):
    """An expected failure is raised."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def report(home, *arguments, code=0):
    output = home / "report.html"
    result = invoke("report", "--output", output, *arguments)
    assert result.exit_code == code, result.output
    return Page(output.read_bytes().decode())


def started(home):
    """A ledger at chosen times, with a run under way."""
    forger = Forger(home)
    forger.config |= {"rules": [], "reflection": {"every_n_actions": 10**6, "min_seconds": 0}}
    forger.start()
    return forger


def approval(rule="forbidden-extension", root="/srv/outputs", reason="fine"):
    about = {"finding": "F-20260301-0a0a0a0a", "rule": rule, "root": root, "count": 1, "accepted_risk": True}
    act = {"previous_status": "ready", "status": "done", "reason": reason, "who": "auditor", "user": "root"}
    return record("REVIEW", None, "approve", **about, **act)
