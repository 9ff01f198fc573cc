"""A sink that takes nothing: `sink-stuck`, and `skip-delivery`."""

import json

import pytest
from freezegun import freeze_time

from tests.support.invariants import check_invariants, check_replay


def scan_at(site, time):
    with freeze_time(f"2030-01-{time}", tick=True):
        site.scan()
    return len(site.events(rule="sink-stuck"))


@pytest.fixture
def picky(site):
    """A sink, `pager`, that refuses `poison`, and anything while `taken.down` exists. Gives the ids taken."""
    file = site.outside / "taken"
    file.touch()
    program = (
        'm=$(cat); case "$m" in *poison*) exit 1;; esac; [ ! -e "$0.down" ] && printf "%s\\n" "$m" >> "$0"'
    )
    site.configure(sinks=[{"name": "pager", "type": "command", "argv": ["sh", "-c", program, str(file)]}])
    return lambda: [
        e["id"] for line in file.read_text().splitlines() for e in json.loads(line)["data"]["events"]
    ]


def test_a_day_without_a_delivery_is_an_error_once_an_episode(site, hook, webhook_servers):
    other = webhook_servers()
    site.configure(sinks=[hook.sink(), other.sink(name="other")])
    hook.answer = 500
    assert scan_at(site, "01") == 0
    site.write("run.sh")
    assert [scan_at(site, time) for time in ("03", "03 23:58", "04 00:02")] == [0, 0, 1]
    stuck = other.accepted_events()[-1]
    assert (stuck["rule"], stuck["sink"]) == ("sink-stuck", "pager") and "HTTP 500" in stuck["reason"]
    (site.logs / ".state.json").unlink()
    assert scan_at(site, "07") == 1
    hook.answer = 200
    assert scan_at(site, "08") == 1
    hook.answer = 500
    site.write("again.sh")
    assert [scan_at(site, time) for time in ("09", "11")] == [1, 2]


def test_a_sink_that_works_at_the_next_start_is_not_stuck(site, hook):
    hook.script = [500]
    site.write("run.sh")
    assert [scan_at(site, time) for time in ("01", "09")] == [0, 0] and hook.accepted_events()


def test_a_running_daemon_reports_a_sink_that_its_interval_holds_back(site, hook):
    site.configure(sinks=[hook.sink(min_interval_seconds=10**6)])
    with freeze_time("2030-01-01", tick=True) as clock:
        site.write("first.sh")
        daemon = site.start()
        daemon.until(lambda: site.ledger(target="sink:pager"))
        site.write("second.sh")
        daemon.settle()
        clock.tick(86_400)
        (event,) = daemon.until(lambda: site.events(rule="sink-stuck"))
    assert "min_interval_seconds" in event["reason"]


@pytest.mark.parametrize("is_running", [True, False])
def test_only_the_refused_error_of_a_batch_is_given_up(site, picky, is_running):
    down = site.outside / "taken.down"
    down.touch()
    for name in ("first.sh", "a.sh", "poison.sh", "z.sh"):
        site.write(name)
        site.scan()
    down.unlink()
    site.scan()
    assert len(site.ledger(target="sink:pager")[-1]["ids"]) == 3
    daemon = site.spawn() if is_running else None
    reply = json.loads(site.cli("skip-delivery", "pager", "--reason", " Seen ", "--json").stdout)
    if daemon:
        daemon.stop()
    errors = site.events(severity="Error")
    poison = errors.pop(2)
    assert (reply["skipped"], reply["backlog"], reply["failure"]) == (poison, 0, None)
    assert picky() == [event["id"] for event in errors]
    (record,) = site.ledger(verb="REVIEW", target="sink:pager")
    assert (record["ids"], record["reason"], record["answer"]) == ([poison["id"]], "Seen", "exit code 1")
    assert record["who"] in site.events(rule="sink-failing")[-1]["reason"]
    daemon = site.start()
    daemon.idle()
    assert daemon.daemon.writer.state.sinks.queues["pager"].backlog == 0
    check_replay(site, daemon.daemon.writer.state)
    daemon.stop()
    check_invariants(site)


def test_each_call_gives_up_one_error_and_says_if_the_sink_still_fails(site, picky):
    for name in ("poison1.sh", "poison2.sh"):
        site.write(name)
    site.scan()
    first, second = (site.cli("skip-delivery", "pager", "--reason", "Seen").stdout for _ in range(2))
    assert "1 undelivered" in first and "failed too: exit code 1" in first
    assert "0 undelivered" in second and "failed" not in second
    assert "2 Errors never reached the sink pager" in site.cli("audit", code=None).stdout
    assert "nothing to skip" in site.cli("skip-delivery", "pager", "--reason", "Seen", code=2).stderr
    assert "There are: pager" in site.cli("skip-delivery", "other", "--reason", "Seen", code=2).stderr
    assert "--reason" in site.cli("skip-delivery", "pager", "--reason", " ", code=2).stderr


def test_nothing_is_given_up_that_the_sink_takes(site, hook):
    hook.script = [413]
    site.write("run.sh")
    site.scan()
    assert "Nothing was given up" in site.cli("skip-delivery", "pager", "--reason", "Too large").stdout
    assert hook.accepted_events() == site.events(severity="Error") and not site.ledger(verb="REVIEW")
