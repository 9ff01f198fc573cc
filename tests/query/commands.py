"""The query commands, run inside the test's process or in one of their own."""

import json
import os
import signal
import subprocess
import sys
from typing import NamedTuple

import pytest

from compsuite.cli import main


class CommandResult(NamedTuple):
    """A command's exit code, standard output and standard error."""

    code: int
    raw: bytes
    err: str

    @property
    def lines(self):
        return self.raw.decode().split("\n")[:-1]

    @property
    def objects(self):
        return [json.loads(line) for line in self.lines]

    @property
    def names(self):
        return [os.path.basename(event["path"]) for event in self.objects]


def run_in_process(capture, *arguments):
    """Run a command in the test's own process. `capture` is pytest's `capsysbinary`."""
    capture.readouterr()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "argv", ["compsuite", *map(str, arguments)])
        main()
    out, err = capture.readouterr()
    return CommandResult(stop.value.code or 0, out, err.decode())


def spawn(*arguments, stdout=subprocess.PIPE):
    command = [sys.executable, "-m", "compsuite", *map(str, arguments)]
    return subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, preexec_fn=_restore_sigint)


def _restore_sigint():
    """Restore SIGINT. A shell starts its background jobs with it ignored, and children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
