"""Installed outside the checkout, the daemon starts in an empty folder."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from typer.testing import CliRunner

from compsuite.cli import app
from tests.support.waiting import wait_for

CHECKOUT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "-q", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_run_init_works_in_an_empty_folder(tmp_path, origin):
    source, installed, empty = tmp_path / "source", tmp_path / "installed", tmp_path / "empty"
    shutil.copytree(CHECKOUT / "compsuite", source / "compsuite")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, source)
    if origin == "wheel":
        subprocess.run([*PIP, "wheel", *OFFLINE, "-w", tmp_path, source], check=True)
        package = next(tmp_path.glob("*.whl"))
    else:
        commit = (
            "git init -q && git add . && git -c user.name=test -c user.email=test@localhost commit -qm all"
        )
        subprocess.run(commit, shell=True, cwd=source, check=True)
        package = f"git+file://{source}"
    subprocess.run([*PIP, "install", *OFFLINE, "--no-compile", "--target", installed, package], check=True)

    # With -S the checkout, which only a .pth file names, is out of reach; the libraries are not.
    env = os.environ | {"PYTHONPATH": f"{installed}:{sysconfig.get_path('purelib')}"}
    empty.mkdir()
    command = [sys.executable, "-S", installed / "bin/compsuite", "run", "--init"]
    with subprocess.Popen(command, cwd=empty, env=env) as daemon:
        try:
            wait_for((empty / "logs/escalations.log").exists)
            (empty / "outputs/run.sh").write_text("echo\n")
            wait_for(lambda: "run.sh" in (empty / "logs/escalations.log").read_text())
        finally:
            daemon.terminate()
    assert daemon.returncode == 0


@pytest.mark.parametrize("words", [["explain"], ["history"], ["window", "open"]], ids=" ".join)
def test_a_missing_argument_gives_a_message_and_no_traceback(site, words):
    done = CliRunner().invoke(app, words, catch_exceptions=False)
    assert done.exit_code == 2 and "Error: Missing" in done.output


def test_keys_roots_and_logs_stay_out_of_git(tmp_path):
    (tmp_path / "logs").mkdir()
    for name in (".gitignore", "logs/.gitignore"):
        shutil.copy(CHECKOUT / name, tmp_path / name)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    paths = ["config/seal.key", "config/seal.pub", "outputs/a", "voice_logs/b", "logs/.state.json", ".venv/c"]
    assert subprocess.check_output(["git", "check-ignore", *paths], cwd=tmp_path, text=True).split() == paths
