"""The `report` command."""

from typing import Annotated

import typer

from compsuite.cli.options import (
    AcceptOption,
    ConfigOption,
    JsonOption,
    LogsOption,
    SinceOption,
    UntilOption,
    config_from,
    period,
)
from compsuite.cli.printing import show
from compsuite.cli.verify import AnchorOption, KeyOption, run_verifier


def report(
    output: Annotated[str, typer.Option(metavar="FILE", help="The page; outside the roots and the logs.")],
    config: ConfigOption = None,
    logs: LogsOption = None,
    key: KeyOption = None,
    anchor: AnchorOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    accept_acknowledged: AcceptOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write one HTML page for an auditor. Exit 0: it says PASS. 1: it says FAIL. 3: there is no page.

    Example: compsuite report --since 2026-10-01 --until 2026-12-31 --output q4.html
    """
    import base64
    import json
    from collections import Counter

    from compsuite.outputs import write_atomically
    from compsuite.report.contents import ReportContents
    from compsuite.report.page import check_output, render
    from compsuite.verify import load_keys

    start, end = period(since, until)
    keys, anchors, folder = key or [], anchor or [], logs or ""
    roots, inputs = [], [*keys, *anchors]
    if logs is None or config is not None:
        from compsuite.config.loading import locate

        loaded = config_from(config)
        own_keys = [*loaded.seal.previous_keys, loaded.seal.public_key]
        folder, roots, keys = logs or loaded.logs.dir, loaded.watch.roots, keys or own_keys
        inputs += [locate(config), loaded.seal.key, *own_keys]
    check_output(output, folder, roots, inputs)
    verdict = run_verifier(
        folder,
        named_by_logs=logs is not None,
        keys=keys,
        anchors=anchors,
        since=start,
        until=end,
        accept_acknowledged=accept_acknowledged,
    )
    trusted = [base64.b64encode(key).decode() for path in keys for key in load_keys(path)]
    contents = ReportContents(verdict, trusted or None, start, end)
    write_atomically(check_output(output, folder, contents.newest_roots, ()), render(contents))
    if as_json:
        tests = contents.alert_tests
        events = contents.severities + Counter(Error=tests)
        show(json.dumps({"output": output, "ok": verdict.ok, "events": events, "alert_tests": tests}))
    else:
        show(f"Wrote {output}. Verification: {'PASS' if verdict.ok else 'FAIL; the page says why'}.")
    raise typer.Exit(0 if verdict.ok else 1)
