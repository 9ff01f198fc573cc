"""The `test-alert` command."""

import json

from typer.testing import CliRunner

from compsuite.cli import app
from compsuite.sinks import service


def run_test_alert(*options, code=0):
    done = CliRunner().invoke(app, ["test-alert", *options], catch_exceptions=False)
    assert done.exit_code == code
    return done.stdout


def test_the_command_works_with_the_daemon_stopped_and_no_ledger_yet(site, hook):
    shown = run_test_alert()
    (event,) = site.events(rule="test-alert", severity="Error")
    assert hook.accepted_events() == [event] and len(site.escalations()) == 1
    assert site.ledger(verb="ESCALATE")[0]["cause"] == event["id"]
    assert shown == f"Raised the Error {event['id']}\npager (webhook): delivered: HTTP 200\n"
    site.write("old.txt")
    site.scan()
    assert site.news() == ["test-alert", "baseline old.txt"]


def test_with_the_daemon_running_it_tries_a_failing_sink_at_once(site, hook):
    hook.answer, hook.answer_headers = 503, {"retry-after": "600"}
    site.configure(sinks=[hook.sink(), {"name": "script", "type": "command", "argv": ["true"]}])
    site.spawn()
    assert run_test_alert(code=1).splitlines()[1:] == [
        "pager (webhook): FAILED: HTTP 503; 1 undelivered, to be tried again",
        "script (command): delivered: exit code 0",
    ]
    hook.answer = 200
    reply = json.loads(run_test_alert("--json"))
    assert [(sink["delivered"], sink["backlog"]) for sink in reply["sinks"]] == [(True, 0)] * 2
    assert (
        hook.accepted_events() == site.events(rule="test-alert")
        and hook.accepted_events()[1]["id"] == reply["id"]
    )
    assert len(site.ledger(verb="RUN", detail="start")) == 1


def test_it_does_not_wait_out_min_interval_behind_an_older_message(site, hook, monkeypatch):
    monkeypatch.setattr(service, "TEST_SECONDS", 10)
    site.configure(sinks=[hook.sink(min_interval_seconds=3600)])
    hook.script = [500]
    site.write("run.sh")
    site.scan()
    assert "pager (webhook): delivered" in run_test_alert()
    assert hook.accepted_events() == site.events(severity="Error")


def test_with_no_sink_it_says_so(site):
    assert "No sink is in force" in run_test_alert()
    assert len(site.escalations()) == 1
