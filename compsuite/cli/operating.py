"""`status`, `service` and `accept-root`."""

import os
import sys
from enum import StrEnum
from typing import Annotated, Any

import typer

from compsuite.cli.options import ConfigOption, JsonOption, LogsOption, config_from, log_folder


class Manager(StrEnum):
    SYSTEMD = "systemd"
    LAUNCHD = "launchd"


def status(config: ConfigOption = None, logs: LogsOption = None, json: JsonOption = False) -> None:
    """Say whether the daemon is at work, and how its roots and sinks are.

    Exits 1 when the daemon is down or stale, a root is lost or a sink is failing.

    Example: compsuite status --logs /var/log/compsuite
    """
    from compsuite.config.loading import locate
    from compsuite.install.warnings import setup_warnings
    from compsuite.query.days import open_folder
    from compsuite.query.status import read_status, status_text
    from compsuite.records.text import dumps

    def warn(recorded: dict[str, Any]) -> list[str]:
        if logs is None:
            return setup_warnings(config_from(config).effective(), locate(config))
        # The paths that a copy of a log folder names may be those of another machine.
        is_original = os.path.realpath(recorded["logs"]["dir"]) == os.path.realpath(logs)
        return setup_warnings(recorded, None) if is_original else []

    found = read_status(open_folder(log_folder(config, logs)), warn)
    sys.stdout.buffer.write(dumps(found) + b"\n" if json else status_text(found).encode())
    if not found["healthy"]:
        raise typer.Exit(1)


def service(
    manager: Annotated[Manager, typer.Argument(case_sensitive=False, help="The service manager.")],
    config: ConfigOption = None,
) -> None:
    """Print the systemd unit or the launchd job for this install and config.

    Example: compsuite service systemd > /etc/systemd/system/compsuite.service
    """
    from compsuite.config.loading import locate
    from compsuite.install.account import USER, is_handed_over
    from compsuite.install.units import launchd_job, own_program, systemd_unit
    from compsuite.records.text import escape_controls

    file, logs = locate(config), config_from(config).logs.dir
    if manager is Manager.SYSTEMD:
        sys.stdout.buffer.write(systemd_unit(own_program(), file, logs).encode())
        if not is_handed_over(logs):
            doubt = f"the unit cannot start until the user {USER} owns {logs}, the log folder of {file}"
            print(
                f"compsuite: warning: {escape_controls(doubt)}. See `compsuite init --system`.",
                file=sys.stderr,
            )
    else:
        sys.stdout.buffer.write(launchd_job(own_program(), file).encode())


def accept_root(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A lost root, or a lost mount below one.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why the old folder will not come back.")],
    config: ConfigOption = None,
) -> None:
    """Accept what is now at a lost root as the real thing.

    The differences from its record are then recorded: a file that is missing there counts as deleted.

    Example: compsuite accept-root /srv/recordings --reason "The disk was replaced"
    """
    from compsuite.cli.printing import show
    from compsuite.config.loading import locate
    from compsuite.config.placement import under_its_root
    from compsuite.control.client import request
    from compsuite.records.text import as_text

    path = as_text(under_its_root(path, config_from(config).watch.roots))
    reply = request(locate(config), "accept-root", {"path": path, "reason": reason})
    when = "now" if reply["is_watched"] else "at the next start or scan"
    show(f"Accepted {reply['path']}. Its differences are recorded {when}.")
