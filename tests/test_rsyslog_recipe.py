"""Two hosts and a collector, each a real rsyslogd on loopback with the shipped configuration."""

import contextlib
import shutil
import subprocess

import pytest

from tests.support.host import PROJECT, free_port, tool
from tests.support.site import Site
from tests.support.waiting import wait_for


class Rsyslog:
    def __init__(self, home, host, shipped, replacements):
        text = (PROJECT / "rsyslog" / shipped).read_text()
        for old, new in replacements.items():
            assert old in text
            text = text.replace(old, str(new))
        home.mkdir()
        (home / "conf").write_text(f'global(workDirectory="{home}" localHostname="{host}")\n{text}')
        self._command = [tool("rsyslogd"), "-n", "-f", home / "conf", "-i", home / "pid"]
        checked = subprocess.run([*self._command, "-N1"], capture_output=True, text=True)
        if "relp.so" in checked.stderr:
            pytest.skip("rsyslog-relp is not installed")
        assert checked.returncode == 0, checked.stderr

    def __enter__(self):
        self._process = subprocess.Popen(self._command)
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()


def ledger_files(logs):
    return {file.name: file.read_bytes() for file in logs.glob("provenance/*.ndjson")}


def test_the_copies_verify_and_expose_a_host_that_was_rolled_back(tmp_path):
    copies, port = tmp_path / "copies", free_port()
    collector = Rsyslog(
        tmp_path / "collector",
        "collector",
        "compsuite-collect.conf",
        {"/var/log/compsuite-hosts": copies, "192.0.2.10": "127.0.0.1", "20514": port},
    )
    with contextlib.ExitStack() as stack:
        sites, daemons = {}, {}
        for host in ("alpha", "beta"):
            site = sites[host] = stack.enter_context(Site(tmp_path / host))
            # These make a ledger line far longer than rsyslog's default limit.
            site.configure(watch={"ignore": [f"{number}{'x' * 2000}" for number in range(40)]})
            daemons[host] = site.start()
            here = {
                "/var/log/compsuite/": f"{site.logs}/",
                "collector.example.org": "127.0.0.1",
                "20514": port,
            }
            stack.enter_context(Rsyslog(site.home / "rsyslog", host, "compsuite-forward.conf", here))

        def forwarded():
            return all(ledger_files(site.logs) == ledger_files(copies / host) for host, site in sites.items())

        with collector:
            for host, site in sites.items():
                site.write(f' {host} é\t"\\ %msg% \udcff.txt')
                daemons[host].settle()
            wait_for(forwarded, "the copies")

        alpha = sites["alpha"]
        daemons["alpha"].stop()
        shutil.copytree(alpha.logs, backup := alpha.outside / "backup")
        alpha.write("evidence.sh")
        alpha.scan()
        daemons["beta"].stop()
        with collector:
            wait_for(forwarded, "what was recorded while the collector was away")

    for host, site in sites.items():
        site.cli("verify", "--ledger-only", "--logs", copies / host, "--key", site.public_key)
    anchors = [word for file in copies.glob("alpha/provenance/*") for word in ("--anchor", file)]
    alpha.cli("verify", *anchors)
    shutil.rmtree(alpha.logs)
    backup.rename(alpha.logs)
    alpha.cli("verify")
    assert "anchor" in alpha.cli("verify", *anchors, code=1).stdout
