"""The systemd unit and the launchd job. The files in systemd/ and launchd/ are made by these functions."""

import os
import plistlib
import re
import sys
import sysconfig
from importlib.resources import files

from compsuite.errors import UsageError
from compsuite.install.account import USER
from compsuite.records.text import as_text, escape_controls

LABEL = "org.compsuite.daemon"
# Outside the log folder, where every file must have a ledger record.
LAUNCHD_OUTPUT = "/var/log/compsuite-daemon.log"


def own_program() -> list[str]:
    """How to start this very install, whatever the PATH and the working folder."""
    script = os.path.join(sysconfig.get_path("scripts"), "compsuite")
    return [script] if os.access(script, os.X_OK) else [sys.executable, "-P", "-m", "compsuite"]


def systemd_unit(program: list[str], config: str, logs: str) -> str:
    # systemd takes none of these in a program's own path, however it is quoted.
    if re.search(r"""["'\\$]""", program[0]):
        program = ["/usr/bin/env", *program]
    command = " ".join(_quoted(word).replace("$", "$$") for word in (*program, "run", "--config", config))
    template = files(__package__).joinpath("compsuite.service.in").read_text(encoding="utf-8")
    return template.format(command=command, logs=_quoted(logs), user=USER)


def launchd_job(program: list[str], config: str) -> str:
    job = {
        "Label": LABEL,
        "ProgramArguments": [_plain(word) for word in (*program, "run", "--config", config)],
        "RunAtLoad": True,
        "KeepAlive": True,
        # launchd cannot be told to give up on one exit code, so a bad config is retried at this pace.
        "ThrottleInterval": 60,
        "ExitTimeOut": 120,
        "LowPriorityIO": True,
        "Nice": 5,
        "Umask": 0o027,
        "StandardOutPath": LAUNCHD_OUTPUT,
        "StandardErrorPath": LAUNCHD_OUTPUT,
    }
    return plistlib.dumps(job, sort_keys=False).decode()


def _quoted(word: str) -> str:
    """One word of a setting, by systemd.syntax(7). A percent sign would start a specifier."""
    if re.fullmatch(r"[A-Za-z0-9_./-]+", word):
        return word
    return '"' + re.sub(r'["\\]', r"\\\g<0>", _plain(word)).replace("%", "%%") + '"'


def _plain(path: str) -> str:
    if (shown := escape_controls(as_text(path))) != path:
        raise UsageError(
            f"{shown}: a service file cannot name a path with control characters, or with bytes that are not"
            " UTF-8. Use a folder with a plainer name."
        )
    return path
