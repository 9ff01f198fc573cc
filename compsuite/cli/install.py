"""The commands that set CompSuite up: `init` and `service`."""

from enum import StrEnum
from typing import Annotated

import typer

from compsuite.cli.options import ConfigOption, config_from
from compsuite.cli.printing import show, standard_output, warn


class Manager(StrEnum):
    """The service managers that `compsuite service` can write a file for."""

    SYSTEMD = "systemd"
    LAUNCHD = "launchd"


def init(
    config: ConfigOption = None,
    root: Annotated[
        list[str] | None, typer.Option(metavar="DIR", help="A folder to watch; repeat it for more.")
    ] = None,
    logs: Annotated[str | None, typer.Option(metavar="DIR", help="The log folder.")] = None,
    system: Annotated[
        bool,
        typer.Option("--system", help="For the service: its user, /etc/compsuite and /var/log/compsuite."),
    ] = False,
) -> None:
    """Create the config, the keys and the folders to watch. It overwrites nothing.

    Example: compsuite init --root /srv/recordings --logs /srv/audit
    """
    from compsuite.config.loading import SYSTEM_CONFIG, locate
    from compsuite.install.init import install, install_system

    if system:
        installed = install_system(locate(config or SYSTEM_CONFIG), root or [], logs)
    else:
        installed = install(locate(config, to_create=True), root or [], logs)
    show(*[f"Created {path}" for path in installed.created] or ["All is there already; nothing was changed."])
    show(f"Key fingerprint (SHA-256): {installed.fingerprint}")


def service(
    manager: Annotated[Manager, typer.Argument(case_sensitive=False, help="The service manager.")],
    config: ConfigOption = None,
) -> None:
    """Print the systemd unit or the launchd job. It is made for this install and config.

    Example: compsuite service systemd > /etc/systemd/system/compsuite.service
    """
    from compsuite.config.loading import locate
    from compsuite.install.account import USER, is_owned_by_service
    from compsuite.install.units import launchd_job, own_program, systemd_unit

    file, logs = locate(config), config_from(config).logs.dir
    is_systemd = manager is Manager.SYSTEMD
    text = systemd_unit(own_program(), file, logs) if is_systemd else launchd_job(own_program(), file)
    with standard_output() as write:
        write(text.encode())
    if is_systemd and not is_owned_by_service(logs):
        problem = f"the unit cannot start until the user {USER} owns {logs}, the log folder of {file}"
        warn(f"warning: {problem}. See `compsuite init --system`.")
