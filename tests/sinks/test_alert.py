import json


def test_with_the_daemon_stopped_and_no_ledger_yet(site, hook):
    done = site.cli("test-alert")
    (event,) = site.events(rule="test-alert", severity="Error")
    assert hook.taken() == [event] and len(site.escalations()) == 1
    assert site.ledger(verb="ESCALATE")[0]["cause"] == event["id"]
    assert done.stdout == f"Raised the Error {event['id']}\npager (webhook): delivered: HTTP 200\n"
    site.write("old.txt")
    site.scan()
    assert site.news() == ["test-alert", "baseline old.txt"]


def test_with_the_daemon_running_it_tries_a_failing_sink_at_once(site, hook):
    hook.answer, hook.answer_headers = 503, {"retry-after": "600"}
    site.configure(sinks=[hook.sink(), {"name": "script", "type": "command", "argv": ["true"]}])
    site.spawn()
    assert site.cli("test-alert", code=1).stdout.splitlines()[1:] == [
        "pager (webhook): FAILED: HTTP 503; 1 undelivered, to be tried again",
        "script (command): delivered: exit code 0",
    ]
    hook.answer = 200
    reply = json.loads(site.cli("test-alert", "--json").stdout)
    assert [(sink["delivered"], sink["backlog"]) for sink in reply["sinks"]] == [(True, 0)] * 2
    assert hook.taken() == site.events(rule="test-alert") and hook.taken()[1]["id"] == reply["id"]
    assert len(site.ledger(verb="RUN", detail="start")) == 1


def test_with_no_sink_it_says_so(site):
    assert "No sink is in force" in site.cli("test-alert").stdout
    assert len(site.escalations()) == 1
