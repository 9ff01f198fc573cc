"""What the tests of rules share."""

import json
import os
import re
import tomllib
from pathlib import Path

from freezegun import freeze_time
from typer.testing import CliRunner

from compsuite.cli import app

REPOSITORY = Path(__file__).parents[2]
ELF = b"\x7fELF\x02\x01\x01" + bytes(57)
RECIPES = {
    section.partition("\n")[0]: tomllib.loads(block[1])["rules"]
    for section in (REPOSITORY / "docs/rules.md").read_text().split("\n### ")
    if (block := re.search(r"(?s)```toml\n(.*?)```", section))
}


def rule(name="mine", severity="Error", **conditions):
    return {"name": name, "severity": severity, **conditions}


def at(moment):
    return freeze_time(moment, tick=True)


def scan_at(site, moment):
    with at(moment):
        return site.scan()


def told(site, **wanted):
    """Each event as `kind name rule`, with names from the first root."""
    return [
        f"{event['event']} {os.path.relpath(event['path'], site.root)} {event['rule']}"
        for event in site.events(**wanted)
    ]


def errors(site):
    return told(site, severity="Error")


def command(*args):
    """A command in this process, where the frozen clock reaches it. A refusal is raised."""
    result = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def objects(*args):
    return [json.loads(line) for line in command(*args, "--json").stdout.splitlines()]


def append(path, text):
    with open(path, "a") as file:
        file.write(text)
