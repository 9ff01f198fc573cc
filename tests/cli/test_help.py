"""`--help` and shell completion."""

import os
import re
import shlex
import subprocess
import sysconfig

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from compsuite.cli import app
from tests.support.host import tool


def commands(group, words=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*words, name))
        else:
            yield pytest.param((*words, name), command, id=" ".join((*words, name)))


@pytest.mark.parametrize(("words", "command"), list(commands(get_command(app))))
def test_each_help_has_an_example_that_its_command_accepts(words, command):
    shown = " ".join(CliRunner().invoke(app, [*words, "--help"]).output.replace("-\n", "-").split())
    start = f"compsuite {' '.join(words)}"
    assert re.search(rf"Examples?:.*{start}", shown) and "...}..." not in shown
    example = re.split(
        r" [|>] |\n\n|\n *compsuite ", command.help.partition("Example")[2].partition(start)[2]
    )[0]
    command.make_context(words[-1], shlex.split(example))


def test_bash_completes_commands_options_and_choices(tmp_path):
    script = """
    eval "$(compsuite --show-completion)"
    for line in "sta" "status --j" "service sy"; do
        COMP_WORDS=(compsuite $line); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        $(complete -p compsuite | sed 's/.*-F //')
        echo "${COMPREPLY[*]}"
    done
    """
    env = os.environ | {"PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"}
    done = subprocess.run([tool("bash"), "-c", script], env=env, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split("\n") == ["status", "--json", "systemd", ""], done.stderr


@pytest.mark.parametrize("width", [50, 80])
def test_no_summary_is_cut_off(width):
    for words in ([], ["window"]):
        shown = CliRunner().invoke(app, [*words, "--help"], terminal_width=width).output
        assert "..." not in shown.partition("Commands:")[2] and "Commands:" in shown
