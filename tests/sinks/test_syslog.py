import json
import shutil
import socket
import subprocess

import pytest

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
input(type="imuxsock" socket="{home}/log" useSpecialParser="off" ignoreTimestamp="off" ruleset="kept")
input(type="imtcp" address="127.0.0.1" port="0" listenPortFileName="{home}/port" ruleset="kept")
"""


def free_port(kind):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def rsyslog(tmp_path_factory):
    """Its addresses, and a function for the lines that it has received."""
    if RSYSLOGD is None:
        pytest.skip("rsyslogd is not installed")
    home, udp = tmp_path_factory.mktemp("rsyslog"), free_port(socket.SOCK_DGRAM)
    (home / "conf").write_text(CONFIG.format(home=home, udp=udp))
    (home / "received").touch()
    with subprocess.Popen([RSYSLOGD, "-n", "-iNONE", "-f", home / "conf"]) as process:
        try:
            tcp = wait_for(lambda: (home / "port").exists() and (home / "port").read_text().strip())
            addresses = {"udp": f"127.0.0.1:{udp}", "tcp": f"tcp://127.0.0.1:{tcp}", "socket": f"{home}/log"}
            yield addresses, lambda: (home / "received").read_text().split("\n")[:-1]
        finally:
            process.kill()


@pytest.mark.parametrize("way", ["tcp", "udp", "socket"])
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
