"""`verify` and `export`."""

from typing import Annotated

import typer

from compsuite.cli.options import (
    ConfigOption,
    JsonOption,
    LogsOption,
    SinceOption,
    UntilOption,
    config_from,
    period,
)
from compsuite.cli.verifying import AnchorOption, KeyOption, verified


def verify(
    config: ConfigOption = None,
    logs: LogsOption = None,
    key: KeyOption = None,
    anchor: AnchorOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    files: Annotated[bool, typer.Option("--files", help="Also hash the watched files again.")] = False,
    ledger_only: Annotated[bool, typer.Option("--ledger-only", help="Read no log but the ledger.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Check that a log folder is complete and unchanged. Exit 0: it is. 1: it is not. 3: could not check.

    Example: compsuite verify --logs copy --key seal.pub --anchor journal.txt
    """
    import json

    from compsuite.query.output import answering
    from compsuite.verify.text import render

    start, end = period(since, until)
    keys, folder = key or [], logs
    if folder is None or (config is not None and not keys):
        loaded = config_from(config)
        folder = loaded.logs.dir if folder is None else folder
        keys = keys or [*loaded.seal.previous_keys, loaded.seal.public_key]
    report = verified(
        folder,
        logs is not None,
        keys=keys,
        anchors=anchor or [],
        since=start,
        until=end,
        files=files,
        ledger_only=ledger_only,
    )
    with answering() as out:
        out.write(f"{json.dumps(report.as_data()) if as_json else render(report)}\n".encode())
    raise typer.Exit(0 if report.ok else 1)


def export(
    output: Annotated[str, typer.Option(metavar="DIR", help="A new or empty folder for the copy.")],
    config: ConfigOption = None,
    logs: LogsOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy whole days, with the public keys, into a folder that verifies as just that period.

    Example: compsuite export --since 2026-10-01 --until 2026-12-31 --output q4
    """
    import json
    import shlex

    from compsuite.query.export import export as copy_days
    from compsuite.query.output import answering
    from compsuite.records.text import as_text, escape_controls

    start, end = period(since, until)
    folder, roots = logs, []
    if folder is None or config is not None:
        loaded = config_from(config)
        folder, roots = loaded.logs.dir if folder is None else folder, list(loaded.watch.roots)
    copied = copy_days(folder, output, start, end, roots)
    fields = {"since": copied.since, "until": copied.until, "days": copied.days, "keys": [*copied.keys]}
    lines = [
        f"Exported {copied.since} to {copied.until} into {output}",
        f"Check it with: compsuite verify --logs {shlex.quote(output)} --key PUB",
        "Hand over the public key by another way: the copy in keys/ proves nothing.",
    ]
    with answering() as out:
        for line in [json.dumps({"output": output, **fields})] if as_json else lines:
            out.write(f"{escape_controls(as_text(line))}\n".encode())
