"""Helpers that run commands in the test's own process, and read findings as an outside program would."""

import json
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor

from freezegun import freeze_time
from typer.testing import CliRunner

from compsuite.cli import app
from compsuite.verify import verify

FINAL_FILES_RULE = {
    "name": "final",
    "severity": "Error",
    "paths": ["*.wav"],
    "events": ["modified", "deleted", "moved"],
}


def run(*arguments):
    """Run a command that must succeed, and return what it prints. Its exceptions are not caught."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def run_with_daemon(daemon, *arguments):
    """Run a command while another thread steps the daemon, so that the request goes through its socket."""
    is_over = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        stepping = pool.submit(daemon.until, is_over.is_set)
        try:
            return run(*arguments)
        finally:
            is_over.set()
            stepping.result()


def list_findings(*arguments, command="findings"):
    """Return the findings that the command prints with `--json`."""
    lines = run(command, "--json", *arguments).split("\n")
    return [json.loads(line) for line in lines if line.startswith("{")]


def only_finding(**wanted):
    """Return the one finding that has these field values."""
    (finding,) = [finding for finding in list_findings() if wanted.items() <= finding.items()]
    return finding


def front_matters(site):
    """Return the front matter of each file in findings/."""
    files = sorted(site.logs.glob("findings/*.md"))
    return [tomllib.loads(file.read_text().split("+++")[1]) for file in files]


def file_of(site, finding):
    return site.logs / "findings" / f"{finding['id']}.md"


def record_at(site, place):
    """Return the ledger record at a `file:line`."""
    file, _, line = place.rpartition(":")
    return json.loads((site.logs / file).read_bytes().split(b"\n")[int(line) - 1])


def frozen_on_day(day):
    """Return a context in which the clock runs from noon on this day of January 2030."""
    return freeze_time(f"2030-01-{day:02d} 12:00", tick=True)


def assert_consistent(site):
    """Assert that the log folder verifies, and that each listed finding equals the front matter of its
    file."""
    report = verify(site.logs, keys=[site.public_key])
    assert report.ok, report.failures
    files = front_matters(site)
    assert [finding for finding in list_findings() if finding not in files] == []
