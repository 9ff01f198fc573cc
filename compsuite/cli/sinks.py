"""The `test-alert` command."""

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
