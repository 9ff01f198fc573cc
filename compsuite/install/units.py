"""The text of the systemd unit and of the launchd job.

The files in systemd/ and launchd/ are generated with these functions.
"""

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
# This is outside the log folder, since every file in there must have a ledger record.
LAUNCHD_OUTPUT = "/var/log/compsuite-daemon.log"


def own_program() -> list[str]:
    """Return the command that starts this very installation, whatever the PATH and the working folder."""
    script = os.path.join(sysconfig.get_path("scripts"), "compsuite")
    return [script] if os.access(script, os.X_OK) else [sys.executable, "-P", "-m", "compsuite"]


def systemd_unit(program: list[str], config: str, logs: str, replica: str | None = None) -> str:
    """Return the unit that runs `program` with this config, this log folder and this replica's folder."""
    # systemd accepts none of these characters in a program's path, however it is quoted.
    if re.search(r"""["'\\$]""", program[0]):
        program = ["/usr/bin/env", *program]
    command = " ".join(_quoted(word).replace("$", "$$") for word in (*program, "run", "--config", config))
    template = files(__package__).joinpath("compsuite.service.in").read_text(encoding="utf-8")
    # With the dash, the daemon starts although the folder is missing, and reports that itself.
    writable = [logs, f"-{replica}"] if replica else [logs]
    return template.format(
        command=command, logs=_quoted(logs), writable=" ".join(map(_quoted, writable)), user=USER
    )


def launchd_job(program: list[str], config: str) -> str:
    """Return the property list of the job that runs `program` with this config."""
    job = {
        "Label": LABEL,
        "ProgramArguments": [_checked_path(word) for word in (*program, "run", "--config", config)],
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
    """Quote one word of a setting as systemd.syntax(7) says. `%` is doubled, or it would start a
    specifier."""
    if re.fullmatch(r"[A-Za-z0-9_./-]+", word):
        return word
    return '"' + re.sub(r'["\\]', r"\\\g<0>", _checked_path(word)).replace("%", "%%") + '"'


def _checked_path(path: str) -> str:
    """Return the path, or raise UsageError if a service file cannot hold it."""
    if (shown := escape_controls(as_text(path))) != path:
        raise UsageError(
            f"{shown}: a service file cannot name a path with control characters, or with bytes that are not"
            " UTF-8. Use a folder with a plainer name."
        )
    return path
