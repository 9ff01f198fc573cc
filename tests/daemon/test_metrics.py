"""The Prometheus metrics, and the alert rules that use them."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
from datetime import datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

import compsuite
from compsuite.cli import app
from compsuite.daemon import exporter, metrics
from tests.support.host import PROJECT, free_port, tool
from tests.support.mounts import DaemonOnSmallDisk
from tests.support.waiting import wait_for

RULES = PROJECT / "prometheus" / "compsuite.rules.yml"


@pytest.fixture
def port(site):
    """A free port, which the site's config names as the one for the metrics."""
    site.configure(metrics={"listen": f"127.0.0.1:{(port := free_port())}"})
    return port


def page(port):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()


def scrape(port):
    """Return the served values, each by its name without the prefix and by its label's value.

    The result is empty if nothing answers.
    """
    with contextlib.suppress(ConnectionError):
        return {
            " ".join([sample.name.removeprefix("compsuite_"), *sample.labels.values()]): sample.value
            for family in text_string_to_metric_families(page(port))
            for sample in family.samples
        }
    return {}


def test_events_roots_lag_and_the_seals_age_are_served(site, port):
    for name in ("a.txt", "b.txt", "c.sh"):
        site.write(name)
    daemon = site.start()
    first = scrape(port)
    assert [first[f"events_total {name}"] for name in ("Normal", "Warning", "Error")] == [2, 0, 1]
    assert (first["ready"], first["entries"], first[f"root_healthy {site.root}"]) == (1, 3, 1)
    assert [first[f"open_findings {status}"] for status in ("ready", "review", "draft")] == [1, 0, 0]

    with (site.root / "open.txt").open("w") as file:
        print("held open, so it does not settle", file=file, flush=True)
        daemon.until(lambda: scrape(port)["lag_seconds"] > 0)
        earlier, later = scrape(port), scrape(port)
        assert all(later[age] > earlier[age] for age in ("lag_seconds", "last_seal_age_seconds"))
    daemon.settle()
    assert scrape(port)["lag_seconds"] == 0

    site.root.rename(site.outside / "away")
    daemon.until(lambda: scrape(port)[f"root_healthy {site.root}"] == 0)
    daemon.stop()
    assert scrape(port) == {}


def test_the_last_errors_time_is_served_whichever_run_recorded_it(site, port):
    def served_by_a_new_daemon():
        daemon = site.start()
        value = scrape(port)["last_error_timestamp_seconds"]
        daemon.stop()
        return value

    def recorded():
        return datetime.fromisoformat(site.events(severity="Error")[-1]["ts"]).timestamp()

    site.write("empty.txt", "")
    assert served_by_a_new_daemon() == 0
    site.write("a.sh")
    assert served_by_a_new_daemon() == recorded()
    site.write("b.sh")
    site.scan()
    assert served_by_a_new_daemon() == recorded()
    assert CliRunner().invoke(app, ["test-alert"]).exit_code == 0
    assert served_by_a_new_daemon() == recorded()
    (site.logs / ".state.json").unlink()
    assert served_by_a_new_daemon() == recorded()


def test_the_errors_alert_fires_for_ten_minutes_for_each_error_that_is_new_to_prometheus(tmp_path):
    about = {
        "summary": "CompSuite on a has escalated Errors",
        "description": "See them with `compsuite log --severity error --since 1d`.",
    }
    alert = {"exp_labels": {"severity": "warning", "instance": "a"}, "exp_annotations": about}

    def case(values, firing, quiet):
        """One value a minute, with `_` while the daemon is down."""
        series = {"series": 'compsuite_last_error_timestamp_seconds{instance="a"}', "values": values}
        checks = [
            {"eval_time": f"{at}m", "alertname": "CompSuiteErrors", "exp_alerts": [alert] * (at in firing)}
            for at in firing + quiet
        ]
        return {"interval": "1m", "input_series": [series], "alert_rule_test": checks}

    cases = [
        case("0x30", firing=[], quiet=[0, 20]),
        case("0x19 1190x30", firing=[20, 29], quiet=[19, 31]),
        case("_x5 290x30", firing=[5, 14], quiet=[16]),  # Before the first scrape.
        case("1x19 _x100 1500x30", firing=[120], quiet=[19, 131]),  # By a scan, long before the next start.
        case("1x19 _x100 1x30", firing=[], quiet=[120, 125]),  # A restart alone.
    ]
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": cases}))
    subprocess.run([tool("promtool"), "test", "rules", tmp_path / "test.yml"], check=True)


def test_a_sinks_backlog_and_failure_are_served(site, port):
    site.configure(sinks=[{"name": "pager", "type": "command", "argv": ["false"]}])
    site.write("a.sh")
    site.start().until(lambda: scrape(port)["sink_failing pager"] == 1)
    assert scrape(port)["sink_backlog pager"] == 1


def test_a_full_disk_shows_in_the_metrics(site, port):
    disk = DaemonOnSmallDisk(site)
    disk.fill()
    wait_for(lambda: scrape(port).get("recording") == 0)
    disk.free()
    wait_for(lambda: scrape(port)["recording"] == 1)


def test_a_reload_moves_the_port_and_turns_it_off(site, port):
    daemon = site.start()
    site.configure(metrics={"listen": f"localhost:{(other := free_port())}"})
    daemon.reload()
    assert scrape(other) and not scrape(port)
    site.configure(metrics={"listen": ""})
    daemon.reload()
    assert not scrape(other)


def test_a_port_that_is_taken_is_reported_once_and_tried_again(site, port, monkeypatch):
    monkeypatch.setattr(metrics, "LISTEN_RETRY_SECONDS", 0)
    with socket.create_server(("127.0.0.1", port)):
        daemon = site.start()
        site.write("a.txt")
        daemon.settle()
    daemon.until(lambda: scrape(port))
    assert daemon.console.notes.count("metrics not served") == 1


def test_idle_and_garbled_clients_are_bounded_and_leave_no_trace(site, port, capfd):
    daemon = site.start()
    with contextlib.ExitStack() as stack:
        for _ in range(exporter.MAX_CONNECTIONS):
            last = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        assert scrape(port) == {}
        last.sendall(b"GET http://[ HTTP/1.0\r\n\r\n")
        site.write("a.txt")
        daemon.settle()
    wait_for(lambda: scrape(port))
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize(
    "listen", ["9464", ":9464", "example.org:80", "127.0.0.1:0", "::1:80", "[::1]:65536", 1]
)
def test_a_bad_address_is_refused(site, listen):
    site.configure(metrics={"listen": listen})
    with pytest.raises(compsuite.UsageError, match=r"metrics\.listen: must be"):
        compsuite.load_config(site.config)


def test_the_rules_and_the_docs_use_the_names_that_are_served(site, port):
    site.configure(replica={"url": f"file://{site.outside}"})
    site.start()
    served = set(re.findall(r"# TYPE (\w+)", page(port)))
    assert set(re.findall(r"compsuite_\w+", RULES.read_text())) <= served
    assert set(re.findall(r"`(compsuite_\w+)", (PROJECT / "docs/service.md").read_text())) == served


def test_promtool_accepts_the_rules_and_the_metrics(site, port):
    subprocess.run([tool("promtool"), "check", "rules", RULES], check=True)
    site.start()
    subprocess.run([tool("promtool"), "check", "metrics"], input=page(port), text=True, check=True)
