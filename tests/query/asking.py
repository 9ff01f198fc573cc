"""The query commands, run inside the test's process or in one of their own."""

import json
import os
import signal
import subprocess
import sys
from typing import NamedTuple

import pytest

from compsuite.cli import main


class Answer(NamedTuple):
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


def ask_inside(capture, *arguments):
    capture.readouterr()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "argv", ["compsuite", *map(str, arguments)])
        main()
    out, err = capture.readouterr()
    return Answer(stop.value.code or 0, out, err.decode())


def spawn(*arguments, stdout=subprocess.PIPE):
    command = [sys.executable, "-m", "compsuite", *map(str, arguments)]
    return subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, preexec_fn=_hear_interrupts)


def _hear_interrupts():
    """A shell starts its background jobs with SIGINT ignored, and children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
