"""The syslog sink, also against the real rsyslog and journald."""

import json
import os
import shutil
import socket
import subprocess
import uuid

import pytest
from typer.testing import CliRunner

from compsuite.cli import app
from tests.support.host import tool
from tests.support.mounts import unshare_prefix
from tests.support.waiting import wait_for

RSYSLOGD = shutil.which("rsyslogd") or shutil.which("/usr/sbin/rsyslogd")
CONFIG = """
global(workDirectory="{home}")
module(load="imudp")
module(load="imuxsock" SysSock.Use="off")
module(load="imtcp")
template(name="fields" type="string"
  string="%protocol-version% %pri-text% %timereported:::date-rfc3339% %app-name% %msgid% %msg%\\n")
ruleset(name="kept") {{ action(type="omfile" file="{home}/received" template="fields") }}
input(type="imudp" address="127.0.0.1" port="{udp}" ruleset="kept")
input(type="imuxsock" socket="{home}/log" ruleset="kept")
input(type="imuxsock" socket="{home}/parsed" useSpecialParser="off" ignoreTimestamp="off" ruleset="kept")
input(type="imtcp" address="127.0.0.1" port="0" listenPortFileName="{home}/port" ruleset="kept")
"""


def free_port(kind):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def rsyslog(tmp_path_factory):
    """A running rsyslog: its addresses, and a function that returns the lines that it has received."""
    if RSYSLOGD is None:
        pytest.skip("rsyslogd is not installed")
    home, udp = tmp_path_factory.mktemp("rsyslog"), free_port(socket.SOCK_DGRAM)
    (home / "conf").write_text(CONFIG.format(home=home, udp=udp))
    (home / "received").touch()
    with subprocess.Popen([RSYSLOGD, "-n", "-iNONE", "-f", home / "conf"]) as process:
        try:
            tcp = wait_for(lambda: (home / "port").exists() and (home / "port").read_text().strip())
            addresses = {
                "udp": f"127.0.0.1:{udp}",
                "tcp": f"tcp://127.0.0.1:{tcp}",
            }
            addresses |= {"socket": f"{home}/log", "parsed-socket": f"{home}/parsed"}
            yield addresses, lambda: (home / "received").read_text().split("\n")[:-1]
        finally:
            process.kill()


@pytest.fixture
def journald(tmp_path_factory):
    """A running journald: its syslog socket, and a function that returns what `journalctl -t compsuite`
    finds.

    It sees scratch folders as /etc, /run and /var/log. It runs in a journal namespace, so it leaves the
    kernel's log alone.
    """
    home, program = tmp_path_factory.mktemp("journal"), tool("/lib/systemd/systemd-journald")
    for name in ("etc", "run", "log"):
        (home / name).mkdir()
    (home / "etc/machine-id").write_text(uuid.uuid4().hex + "\n")
    enter = 'mount --bind etc /etc && mount --bind run /run && mount --bind log /var/log && exec "$@"'
    command = [*unshare_prefix(), "--net", "sh", "-c", enter, "-", program, "t"]
    env = {"PATH": os.environ["PATH"], "SYSTEMD_LOG_TARGET": "console"}

    def found():
        files = [f"--file={file}" for file in home.rglob("system.journal")]
        query = [tool("journalctl"), *files, "-t", "compsuite", "-o", "json", "--all"]
        return list(map(json.loads, subprocess.check_output(query).splitlines()))

    with subprocess.Popen(command, cwd=home, env=env) as process:
        try:
            wait_for(lambda: any(home.rglob("system.journal")))
            yield str(home / "run/systemd/journal.t/dev-log"), found
        finally:
            process.kill()


def test_journalctl_finds_each_error_by_its_tag(site, journald):
    address, found = journald
    site.configure(sinks=[{"name": "journal", "type": "syslog", "address": address}])
    for name in ("plain.sh", "größe\n<0>1 forged\udced.sh"):
        site.write(name)
    site.scan()
    wait_for(lambda: len(found()) == 2)
    for entry, event in zip(found(), site.events(severity="Error"), strict=True):
        assert (entry["SYSLOG_FACILITY"], entry["PRIORITY"]) == ("3", "3")
        assert json.loads(entry["MESSAGE"])["data"]["events"] == [event]


@pytest.mark.parametrize("way", ["socket", "parsed-socket"])
def test_rsyslog_finds_the_tag_and_the_text_on_a_local_socket(site, rsyslog, way):
    addresses, received = rsyslog
    site.configure(sinks=[{"name": "siem", "type": "syslog", "address": addresses[way]}])
    site.write("größe\n<0>1 forged\udced.sh")
    site.scan()
    (line,) = wait_for(received)
    _, priority, _, tag, _, message = line.split(" ", 5)
    assert (priority, tag) == ("daemon.err", "compsuite")
    assert json.loads(message)["data"]["events"] == site.events(severity="Error")


def test_a_socket_that_is_not_there_is_warned_of(site):
    site.configure(sinks=[{"name": "siem", "type": "syslog", "address": str(site.outside / "log")}])
    done = CliRunner().invoke(app, ["config"])
    assert done.exit_code == 0 and 'no socket for sink "siem"' in done.stderr and "macOS" in done.stderr


def test_a_server_that_drops_the_message_is_not_said_to_have_it(site, stream_servers):
    port, _ = stream_servers()
    site.configure(sinks=[{"name": "siem", "type": "syslog", "address": f"tcp://127.0.0.1:{port}"}])
    done = CliRunner().invoke(app, ["test-alert"])
    assert done.exit_code == 0
    assert done.stdout.splitlines()[1:] == ["siem (syslog): sent: syslog gives no receipt"]
    (sink,) = json.loads(CliRunner().invoke(app, ["test-alert", "--json"]).stdout)["sinks"]
    assert (sink["delivered"], sink["answer"], sink["backlog"]) == (True, "sent: syslog gives no receipt", 0)


@pytest.mark.parametrize("way", ["tcp", "udp"])
def test_rsyslog_parses_one_message_for_each_error(site, rsyslog, way):
    addresses, received = rsyslog
    site.configure(sinks=[{"name": "siem", "type": "syslog", "address": addresses[way]}])
    for name in ("plain.sh", "größe\n<0>1 forged\udced.sh"):
        site.write(name)
    site.scan()
    wait_for(lambda: len(received()) == 2)
    for line, event in zip(received(), site.events(severity="Error"), strict=True):
        *header, message = line.split(" ", 5)
        assert header == ["1", "daemon.err", event["ts"], "compsuite", "escalation"]
        assert json.loads(message)["data"]["events"] == [event]
    assert not site.events(rule="sink-failing")


def test_a_message_too_long_for_syslog_is_cut_but_keeps_its_id(site, rsyslog):
    addresses, received = rsyslog
    site.configure(sinks=[{"name": "siem", "type": "syslog", "address": addresses["tcp"]}])
    site.write("/".join(["\x01" * 250] * 8) + ".sh")
    site.scan()
    (line,) = wait_for(received)
    assert site.events(severity="Error")[0]["id"] in line


@pytest.mark.parametrize(("scheme", "kind"), [("tcp", socket.SOCK_STREAM), ("udp", socket.SOCK_DGRAM)])
def test_a_closed_port_is_a_failure(site, scheme, kind):
    site.configure(
        sinks=[{"name": "siem", "type": "syslog", "address": f"{scheme}://127.0.0.1:{free_port(kind)}"}]
    )
    site.write("run.sh")
    site.scan()
    assert "Connection refused" in site.events(rule="sink-failing")[0]["reason"]
