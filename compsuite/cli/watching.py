"""The commands that watch the roots: `run` and `scan`."""

from typing import Annotated

import typer

from compsuite.cli.explain import dry_scan
from compsuite.cli.options import ConfigOption
from compsuite.cli.printing import show
from compsuite.errors import UsageError


def run(
    config: ConfigOption = None,
    init: Annotated[bool, typer.Option("--init", help="First create what `init` would.")] = False,
) -> None:
    """Run the daemon in the foreground. SIGTERM and SIGINT stop it cleanly; SIGHUP reloads.

    Example: compsuite run --init
    """
    from compsuite.daemon.signals import Signals

    # The handlers are installed before the slow imports, so that a signal during those is not fatal.
    signals = Signals.install()

    from compsuite.config.loading import locate
    from compsuite.daemon.console import choose_console
    from compsuite.daemon.loop import Daemon
    from compsuite.daemon.notify import Notifier
    from compsuite.install.init import install

    file, console = locate(config), choose_console(signals)
    console.notifier = Notifier.from_environment()
    if init and (installed := install(file, [], None)).created:
        console.note("initialised", created=installed.created, fingerprint=installed.fingerprint)
    with Daemon(file, console, signals) as daemon:
        daemon.run()


def scan(
    config: ConfigOption = None,
    full: Annotated[bool, typer.Option("--full", help="Hash every file again.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print what would be recorded, by rule, and write nothing.")
    ] = False,
    json: Annotated[bool, typer.Option("--json", help="With --dry-run: print JSON.")] = False,
    fail_on: Annotated[
        str | None,
        typer.Option(metavar="SEVERITY", help="Exit 1 if an event has this severity or a higher one."),
    ] = None,
) -> None:
    """Record what has changed since the last run, and exit.

    Example: compsuite scan --fail-on error
    """
    from compsuite.daemon.signals import Signals

    signals = Signals.install()

    from compsuite.config.loading import locate
    from compsuite.daemon.console import choose_console
    from compsuite.daemon.loop import Daemon
    from compsuite.records.severity import Severity

    try:
        threshold = None if fail_on is None else Severity(fail_on)
    except ValueError:
        raise UsageError(f"--fail-on must be Normal, Warning or Error; found {fail_on!r}") from None
    if dry_run:
        counts = dry_scan(locate(config), signals, full, json)
    elif json:
        raise UsageError("--json goes with --dry-run. After a real scan, use `compsuite log --json`.")
    else:
        with Daemon(locate(config), choose_console(signals), signals, once=True, full=full) as daemon:
            counts = daemon.run()
        show("Recorded " + ", ".join(f"{counts[severity]} {severity}" for severity in Severity))
    if threshold and any(counts[severity] for severity in Severity if severity.rank >= threshold.rank):
        raise typer.Exit(1)
