"""A site that ships to a replica, and the commands that read it, run in the test's own process."""

import datetime
import json
import shutil
from pathlib import Path

from freezegun import freeze_time

from compsuite.replica.objects import unpack
from tests.report.pages import invoke


class Replica:
    """A replica for the host `web1`, with a folder of keys beside it. By default it is a folder too."""

    def __init__(self, site, url=None, endpoint=""):
        self.site, self.folder, self.keys = site, site.home / "replica", site.home / "keys"
        self.url, self._endpoint = url or f"file://{self.folder}", endpoint
        self.keys.mkdir()
        self._copies = 0
        self.add(site, "web1")

    def add(self, site, host, **settings):
        """Have a site ship here, and trust its key."""
        where = {"url": self.url, "endpoint": self._endpoint, "host": host}
        site.configure(replica=where | {"every_seconds": 0.05} | settings)
        shutil.copy(site.public_key, self.keys / f"{host}.pub")

    def objects(self, history=1, host="web1"):
        return sorted(self.folder.glob(f"{host}/{history:04d}/*/*.gz"))

    def shipped(self, history=1):
        """The bytes of the ledger that the folder has."""
        return b"".join(unpack(path.read_bytes()).data for path in self.objects(history))

    def run(self, *words, code=0):
        result = invoke(*words, "--endpoint", self._endpoint)
        assert result.exit_code == code, result.output
        return result

    def fleet(self, *options, code=1):
        """The rows by host. A host that only scans is `stopped`, so the exit code is mostly 1."""
        lines = self.run("fleet", self.url, "--keys", self.keys, "--json", *options, code=code).stdout
        return {row["host"]: row for row in map(json.loads, lines.splitlines())}

    def row(self, *options, code=1):
        return self.fleet(*options, code=code)["web1"]

    def cached_row(self, code=1):
        return self.row("--cache", self.site.home / "cache", code=code)

    def fetch(self, *options, code=0):
        self._copies += 1
        output = self.site.home / f"copy{self._copies}"
        self.run("fetch", self.url, "--host", "web1", "--output", output, *options, code=code)
        return output

    def verify_copy(self, copy, *options, code=0):
        return as_json("verify", "--logs", copy, "--key", self.keys / "web1.pub", *options, code=code)[0]

    def verify_host(self, *options, code=0):
        words = "verify", "-c", self.site.config, "--replica", self.url, "--json", *options
        return json.loads(self.run(*words, code=code).stdout)


def as_json(*words, code=0):
    result = invoke(*words, "--json")
    assert result.exit_code == code, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


def ledger_bytes(logs):
    return b"".join(file.read_bytes() for file in sorted(Path(logs).glob("provenance/*.ndjson")))


def problems(row):
    return " ".join(row["problems"])


def replace_file(path, data):
    """Objects are read-only, but whoever may write to their folder can replace them."""
    path.unlink(missing_ok=True)
    path.write_bytes(data)


def roll_back(site):
    """Record `kept.txt`, then `evidence.sh`, and put the log folder back to between the two."""
    site.write("kept.txt")
    site.scan()
    shutil.copytree(site.logs, backup := site.outside / "backup")
    evidence = site.write("evidence.sh")
    site.scan()
    evidence.unlink()
    shutil.rmtree(site.logs)
    backup.rename(site.logs)


def is_caught_up(daemon):
    writer = daemon.daemon.writer
    return writer.is_committed and writer.state.replica.shipped.number and not writer.state.replica.backlog


def in_an_hour():
    return freeze_time(datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=1))
