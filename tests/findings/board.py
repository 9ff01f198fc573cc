"""The board as an outside program sees it, and the commands run in the test's own process."""

import json
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor

from freezegun import freeze_time
from typer.testing import CliRunner

from compsuite.cli import app
from compsuite.verify import verify

FINAL = {"name": "final", "severity": "Error", "paths": ["*.wav"], "events": ["modified", "deleted", "moved"]}


def run(*arguments):
    """What the command prints. An expected failure is raised."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def beside(daemon, *arguments):
    """The same while the daemon is stepped, so that the command goes through its socket."""
    is_over = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        stepping = pool.submit(daemon.until, is_over.is_set)
        try:
            return run(*arguments)
        finally:
            is_over.set()
            stepping.result()


def listed(*arguments, command="findings"):
    lines = run(command, "--json", *arguments).split("\n")
    return [json.loads(line) for line in lines if line.startswith("{")]


def only(**wanted):
    (finding,) = [finding for finding in listed() if wanted.items() <= finding.items()]
    return finding


def in_files(site):
    files = sorted(site.logs.glob("findings/*.md"))
    return [tomllib.loads(file.read_text().split("+++")[1]) for file in files]


def file_of(site, finding):
    return site.logs / "findings" / f"{finding['id']}.md"


def cited(site, place):
    file, _, line = place.rpartition(":")
    return json.loads((site.logs / file).read_bytes().split(b"\n")[int(line) - 1])


def on(day):
    return freeze_time(f"2030-01-{day:02d} 12:00", tick=True)


def assert_sound(site):
    """The folder verifies, and each listed finding is the front matter of its file."""
    report = verify(site.logs, keys=[site.public_key])
    assert report.ok, report.failures
    files = in_files(site)
    assert [finding for finding in listed() if finding not in files] == []
