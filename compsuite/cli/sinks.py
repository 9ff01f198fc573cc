"""The commands for sinks: `test-alert` and `skip-delivery`."""

from typing import Annotated

import typer

from compsuite.cli.options import ConfigOption, JsonOption, send_request
from compsuite.cli.printing import show


def test_alert(config: ConfigOption = None, json: JsonOption = False) -> None:
    """Raise a real Error, and report each sink's answer. Exits 1 if a sink did not take it.

    Example: compsuite test-alert -c /etc/compsuite/compsuite.toml
    """

    reply = send_request(config, "test-alert", {}, needs_ledger=False)
    if json:
        show(reply)
    else:
        show(f"Raised the Error {reply['id']}")
        for sink in reply["sinks"]:
            # Syslog has no receipt, so its answer says "sent", and nothing is added to that.
            success = "" if sink["type"] == "syslog" else "delivered: "
            verdict = success if sink["delivered"] else "FAILED: "
            waiting = f"; {sink['backlog']} undelivered, to be tried again" if sink["backlog"] else ""
            show(f"{sink['name']} ({sink['type']}): {verdict}{sink['answer']}{waiting}")
        if not reply["sinks"]:
            show("No sink is in force, so it went only to the logs. Add a [[sinks]] table, and reload.")
    if not all(sink["delivered"] for sink in reply["sinks"]):
        raise typer.Exit(1)


def skip_delivery(
    sink: Annotated[str, typer.Argument(metavar="SINK", help="The sink's name.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why this Error need not reach the sink.")],
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Give up the one Error that a sink keeps refusing. Later ones then get through.

    The Errors of the refused message are sent one at a time, and the first that is refused again is given up,
    on the record.

    Example: compsuite skip-delivery pager --reason "The receiver rejects this path; seen by the on-call"
    """
    from compsuite.records.text import quote

    reply = send_request(config, "skip-delivery", {"sink": sink, "reason": reason})
    if json:
        show(reply)
        return
    if event := reply["skipped"]:
        show(f"Gave up the Error {event['id']} for {sink}: {event['rule']} {quote(event['path'])}")
    else:
        show(f"Nothing was given up: {sink} took each Error when it came alone.")
    show(f"{sink}: {reply['delivered']} delivered, {reply['backlog']} undelivered")
    if reply["failure"]:
        show(f"The next message failed too: {reply['failure']}. If the sink is down, repair it instead.")
