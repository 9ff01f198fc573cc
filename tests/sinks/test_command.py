"""The command sink."""

import json
import os
import signal

import pytest

from tests.support.waiting import wait_for


def configure_sink(site, *argv, **keys):
    site.configure(sinks=[{"name": "script", "type": "command", "argv": list(argv), **keys}])


def has_ended(pid):
    try:
        with open(f"/proc/{pid}/stat") as file:
            return file.read().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_the_message_is_one_line_on_standard_input_and_names_are_only_data(site):
    program = site.config.parent / "page"
    program.write_text('#!/bin/sh\ncat >>"$1"\n')
    program.chmod(0o755)
    configure_sink(site, "./page", "$(got).json")
    site.write("$(touch pwned)\n`touch pwned`.sh")
    site.scan()
    (line,) = (site.home / "$(got).json").read_text().splitlines()
    assert json.loads(line)["data"]["events"] == site.events(severity="Error")
    assert (site.logs / "findings" / f"{json.loads(line)['data']['events'][0]['finding']}.md").exists()
    assert not os.path.exists("pwned")


@pytest.mark.parametrize(
    ("argv", "cause"), [(["false"], "exit code 1"), (["./none"], "it cannot be started: No such file")]
)
def test_a_failure_is_recorded_with_its_cause(site, argv, cause):
    configure_sink(site, *argv)
    site.write("run.sh")
    site.scan()
    (event,) = site.events(rule="sink-failing")
    assert cause in event["reason"] and cause in site.ledger(target="sink:script")[0]["error"]


def test_a_program_that_times_out_is_killed_with_its_children(site):
    configure_sink(site, "sh", "-c", "sleep 600 & echo $! >child; wait", timeout_seconds=0.5)
    site.write("run.sh")
    site.scan()
    assert site.ledger(target="sink:script")[0]["error"] == "killed after 0.5 seconds"
    wait_for(lambda: has_ended(int((site.home / "child").read_text())))


def test_sigterm_does_not_wait_for_hung_sinks(site, hook):
    hook.answer, child = "hang", site.home / "child"
    script = {"name": "script", "type": "command", "argv": ["sh", "-c", "sleep 600 & echo $! >child; wait"]}
    site.configure(sinks=[sink | {"timeout_seconds": 600} for sink in (hook.sink(), script)])
    site.write("run.sh")
    daemon = site.spawn()
    daemon.until(lambda: hook.requests and child.exists() and child.read_text())
    daemon.send(signal.SIGTERM)
    assert daemon.popen.wait(30) == 0
    wait_for(lambda: has_ended(int(child.read_text())))
    assert sorted(write["target"] for write in site.ledger(interrupted=True)) == ["sink:pager", "sink:script"]
    assert site.ledger(verb="RUN")[-1]["detail"] == "stop"
