"""Runs tests in a scratch venv that has the lowest declared version of every dependency.

`make test-lowest` runs it. Its arguments go to pytest, in place of the default tests.
"""

import re
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
# No test needs them, and import-linter would need a later rich than CompSuite does.
LINTERS = ("import-linter", "mypy", "ruff")
# Between them they use each library.
TESTS = [
    "tests/cli",
    "tests/config",
    "tests/report/test_command.py",
    "tests/daemon/test_metrics.py",
    "tests/replica/test_s3.py",
    "tests/sinks",
    "tests/test_packaging.py",
    "tests/test_released_formats.py",
    "tests/watcher/test_events.py",
]


def lowest(requirement: str) -> str:
    """`name>=1.2,<2` as `name==1.2`, with its marker."""
    pinned, count = re.subn(r"^([\w.-]+)>=([\d.]+)[^;]*", r"\1==\2", requirement)
    if not count:
        sys.exit(f"pyproject.toml: {requirement} has no lower bound")
    return pinned


def main() -> int:
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    tools = [each for each in extras["dev"] if not each.startswith(LINTERS)]
    pins = sorted(set(map(lowest, [*project["dependencies"], *extras["apprise"], *tools])))
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True)
        python = [f"{folder}/bin/python", "-m"]
        install = ["pip", "install", "--quiet", "--disable-pip-version-check", "--editable", ".", *pins]
        if failure := subprocess.call([*python, *install], cwd=CHECKOUT):
            return failure
        return subprocess.call([*python, "pytest", "-q", *(sys.argv[1:] or TESTS)], cwd=CHECKOUT)


if __name__ == "__main__":
    sys.exit(main())
