"""`init` and `config`."""

import sys
from typing import Annotated

import typer

from compsuite.cli.options import ConfigOption, JsonOption, config_from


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
    """Create what is missing of the config, the key pair and the roots. Overwrites nothing.

    Example: compsuite init --root /srv/recordings --logs /srv/audit
    """
    from compsuite.config.loading import SYSTEM_CONFIG, locate
    from compsuite.daemon.install import install, install_system
    from compsuite.records.text import inert

    if system:
        installed = install_system(locate(config or SYSTEM_CONFIG), root or [], logs)
    else:
        installed = install(locate(config, to_create=True), root or [], logs)
    for path in installed.created:
        print(f"Created {inert(path)}")
    print(f"Key fingerprint (SHA-256): {installed.fingerprint}")


def config(config: ConfigOption = None, json: JsonOption = False) -> None:
    """Check the config, and print it with all defaults filled in.

    Warns of a rule that can never match, of a sink whose secret or program cannot be used, and of a key, a
    secret or a config that is open to other users.

    Example: compsuite config -c /etc/compsuite/compsuite.toml
    """
    import tomli_w

    from compsuite.classifier.doubts import doubts
    from compsuite.config.loading import locate
    from compsuite.daemon.setup_warnings import setup_warnings
    from compsuite.escalation.sinks import sink_doubts
    from compsuite.records.text import dumps, inert

    checked = config_from(config)
    effective = checked.effective()
    for doubt in (*doubts(checked), *sink_doubts(checked), *setup_warnings(effective, locate(config))):
        print(f"compsuite: warning: {inert(doubt)}", file=sys.stderr)
    sys.stdout.buffer.write(dumps(effective) + b"\n" if json else tomli_w.dumps(effective).encode())
