"""Ways to damage a folder, and to read a report."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from compsuite.verify import Report, verify
from tests.verify.forger import Forger

PAGE = Path(__file__).parents[2] / "docs/verification.md"
needs_tools = pytest.mark.skipif(
    not all(map(shutil.which, ("bash", "jq", "openssl", "sha256sum"))), reason="needs the recipe's tools"
)


def run_recipe(logs: Path, key: Path, **variables) -> tuple[bool, str]:
    """Runs the recipe in the docs, and returns whether it held and what it printed."""
    (recipe,) = re.findall(r"```bash\n(.*?)```", PAGE.read_text(), re.DOTALL)
    # The tests' own python3 comes first, because a version manager's wrapper is slow to start.
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    env = (
        os.environ | {"KEY": str(key), "PATH": path} | {name: str(value) for name, value in variables.items()}
    )
    done = subprocess.run(["bash", "-c", recipe], cwd=logs, env=env, capture_output=True, text=True)
    assert done.stdout.endswith("All three hold\n") is (done.returncode == 0)
    return done.returncode == 0, done.stdout + done.stderr


def check(forger: Forger, **options) -> Report:
    return verify(forger.logs, **{"keys": [forger.key.public_file]} | options)


def failed(report: Report) -> set[str]:
    """The criteria that failed."""
    return {failure.criterion.value for failure in report.failures}


def places(report: Report) -> set[tuple[str, int]]:
    """The file and line of each failure."""
    return {(failure.file, failure.line) for failure in report.failures}


def files(report: Report) -> set[str]:
    """The files that have a failure."""
    return {failure.file for failure in report.failures}


def lines_of(file: Path) -> list[bytes]:
    return [line + b"\n" for line in file.read_bytes().split(b"\n")[:-1]]


def replace(file: Path, old: bytes, new: bytes) -> None:
    assert old in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(old, new, 1))


def append(file: Path, data: bytes) -> None:
    with file.open("ab") as stream:
        stream.write(data)


def contents(folder: Path) -> dict[str, bytes]:
    return {
        str(file.relative_to(folder)): file.read_bytes()
        for file in sorted(folder.rglob("*"))
        if file.is_file()
    }


def whole_days(first: str, last: str) -> dict[str, str]:
    return {"since": f"{first}T00:00:00.000000Z", "until": f"{last}T23:59:59.999999Z"}
