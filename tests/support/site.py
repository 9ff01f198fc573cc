"""One CompSuite in a scratch folder: its config, its commands, and what its logs say."""

import gzip
import json
import subprocess
import tomllib

import tomli_w

import compsuite
from compsuite.install.init import install
from tests.support import trees
from tests.support.daemons import COMMAND, Process, Stepped

QUICK = {"watch": {"settle_seconds": 0.03, "poll_seconds": 0.05}}


class Site:
    def __init__(self, home):
        self.home = home
        self.config = home / "config" / "compsuite.toml"
        self.public_key = home / "config" / "seal.pub"
        self.logs = home / "logs"
        self.root, self.other_root = home / "outputs", home / "voice_logs"
        self.outside = home / "outside"
        self.roots = [self.root, self.other_root]
        self._daemons = []
        self._seen = 0
        install(str(self.config), [], None)
        self.outside.mkdir()
        self.config.write_text(tomli_w.dumps(QUICK))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for daemon in self._daemons:
            daemon.kill()

    def configure(self, **sections):
        """Merge into the config: a section key by key, and a list such as `rules` as a whole."""
        config = tomllib.loads(self.config.read_text())
        for name, value in sections.items():
            config[name] = config.get(name, {}) | value if isinstance(value, dict) else value
        self.config.write_text(tomli_w.dumps(config))

    def write(self, name, content="content\n"):
        """A file in the first root, with its folders."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def cli(self, *args, code=0, **options):
        """Run a command as a subprocess, and check its exit code unless `code` is None."""
        options = {"cwd": self.home, "text": True, "timeout": 120} | options
        done = subprocess.run([*COMMAND, *map(str, args)], capture_output=True, **options)
        assert code in (None, done.returncode), (done.returncode, done.stdout, done.stderr)
        assert "Traceback" not in str(done.stderr), done.stderr
        return done

    def scan(self, full=False):
        return compsuite.scan(self.config, full=full)

    def start(self, ready=True):
        """The daemon in this process, where freezegun reaches it."""
        self._daemons.append(daemon := Stepped(self))
        return daemon.ready() if ready else daemon

    def spawn(self, ready=True, command=COMMAND, env=None):
        self._daemons.append(daemon := Process(self, len(self._daemons), command, env))
        return daemon.ready() if ready else daemon

    def ledger(self, **wanted):
        return _matching(_lines(self.logs.glob("provenance/provenance-*")), wanted)

    def events(self, **wanted):
        return _matching(_lines(self.logs.glob("audit-*")), wanted)

    def news(self):
        """The events since the last call, in short: `created a/b.txt`, or a system event's rule."""
        events = self.events()
        fresh, self._seen = events[self._seen :], len(events)
        return [
            e["rule"]
            if e["event"] == "system"
            else f"{e['event']} {trees.name_in(e)}".replace(f"{self.root}/", "")
            for e in fresh
        ]

    def escalations(self):
        return (self.logs / "escalations.log").read_text().split("\n")[:-1]

    def on_disk(self):
        return trees.on_disk(self.roots)

    def replayed(self):
        return trees.replay(self.events(), set(map(str, self.roots)))


def _lines(files):
    for file in sorted(files):
        if file.suffix != ".staged":
            data = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
            yield from (json.loads(line) for line in data.split(b"\n")[:-1] if line.endswith(b"}"))


def _matching(records, wanted):
    wanted = {key: str(value) if hasattr(value, "parts") else value for key, value in wanted.items()}
    return [record for record in records if all(record.get(key) == value for key, value in wanted.items())]
