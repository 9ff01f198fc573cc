import contextlib
import http.client
import re
import socket
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

import compsuite
from compsuite.daemon.service import exporter, metrics
from tests.service.tools import PROJECT, SmallDisk, free_port, tool
from tests.support.waiting import wait_for

RULES = PROJECT / "prometheus" / "compsuite.rules.yml"


@pytest.fixture
def port(site):
    site.configure(metrics={"listen": f"127.0.0.1:{(port := free_port())}"})
    return port


def page(port):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()


def scrape(port):
    """Each value by its name without the prefix, and its label's value. Empty if nothing answers."""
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


def test_a_sinks_backlog_and_failure_are_served(site, port):
    site.configure(sinks=[{"name": "pager", "type": "command", "argv": ["false"]}])
    site.write("a.sh")
    site.start().until(lambda: scrape(port)["sink_failing pager"] == 1)
    assert scrape(port)["sink_backlog pager"] == 1


def test_a_full_disk_shows(site, port):
    disk = SmallDisk(site)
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


def test_a_port_that_is_taken_is_told_once_and_tried_again(site, port, monkeypatch):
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
    site.start()
    served = set(re.findall(r"# TYPE (\w+)", page(port)))
    assert set(re.findall(r"compsuite_\w+", RULES.read_text())) <= served
    assert set(re.findall(r"`(compsuite_\w+)", (PROJECT / "docs/service.md").read_text())) == served


def test_promtool_accepts_the_rules_and_the_metrics(site, port):
    subprocess.run([tool("promtool"), "check", "rules", RULES], check=True)
    site.start()
    subprocess.run([tool("promtool"), "check", "metrics"], input=page(port), text=True, check=True)
