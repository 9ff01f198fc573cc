"""The secrets file, `.secrets.json`: the sinks' whole settings, which the ledger must not hold.

With it, a start can tell the sinks of the run before that the config has dropped them. It names programs to
run, so it is believed only if a sealed record has its hash. It is not encrypted: the only secret at hand is
the signing key, and changing that key must not cut the old sinks off.
"""

import base64
import errno
import os
import secrets
import stat
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import orjson

from compsuite.config.sinks import SinkFiles
from compsuite.journal.commit import Journal, staged_file_record
from compsuite.journal.recorder import Recorder
from compsuite.provenance import read_bytes, write_file
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.writing import SECRET_MODE
from compsuite.records import layout
from compsuite.records.fields import Record
from compsuite.records.record import MALFORMED, Commit, new_record, read_record
from compsuite.state.state import State

# The ledger has the file's size, which must not give away the length of a password.
PADDING_BYTES = 1024


class SinkCopy(NamedTuple):
    """All that it takes to send to a sink."""

    settings: dict[str, Any]
    files: SinkFiles


@dataclass
class Secrets:
    """The content of the secrets file."""

    digests: dict[str, str] = field(default_factory=dict)
    """The plain hashes of the hidden settings, from which a new signing key can make their keyed hashes."""
    sinks: dict[str, SinkCopy] = field(default_factory=dict)
    former: dict[str, SinkCopy] = field(default_factory=dict)

    def encode(self) -> bytes:
        """Return the file's bytes. The salt keeps anyone from testing guesses against their hash."""
        content = {"digests": self.digests, "sinks": _encoded(self.sinks), "former": _encoded(self.former)}
        data = orjson.dumps(content)
        data += b" " * (-len(data) % PADDING_BYTES)
        # Base64 keeps a search through the log folder from printing a secret.
        return orjson.dumps({"salt": secrets.token_hex(32), "data": base64.b64encode(data).decode()}) + b"\n"

    @classmethod
    def decode(cls, data: bytes) -> Self:
        content = orjson.loads(base64.b64decode(orjson.loads(data)["data"]))
        return cls(content["digests"], _decoded(content["sinks"]), _decoded(content["former"]))


def _encoded(sinks: dict[str, SinkCopy]) -> dict[str, Any]:
    return {
        name: [settings, {key: base64.b64encode(data).decode() for key, data in files.items()}]
        for name, (settings, files) in sinks.items()
    }


def _decoded(stored: dict[str, Any]) -> dict[str, SinkCopy]:
    return {
        name: SinkCopy(settings, {key: base64.b64decode(text) for key, text in files.items()})
        for name, (settings, files) in stored.items()
    }


class SecretsFile:
    """Keeps the file equal to `content`, and raises `log-altered` when someone else changes it."""

    def __init__(self, folder: LogFolder, state: State, journal: Journal, recorder: Recorder) -> None:
        self.content: Secrets | None = None
        """None until the run's config is known, unless `load` has found the recorded file."""
        self._folder = folder
        self._state = state
        self._journal = journal
        self._recorder = recorder
        self._is_outdated = False
        self._is_staged = False
        self._problem: str | None = None
        """What has happened to the file, until that is reported."""
        self._checked_stat: tuple[int, int] | None = None
        journal.listeners.append(self._on_commit)

    def load(self, reads: list[Record]) -> None:
        """Read what the last run left, and append the READ records to `reads`."""
        if self._state.secrets.sha256 is not None:
            self.content = self._read(reads)

    def replace(self, content: Secrets) -> None:
        """Have the file written with this content in the next commit.

        If there are no secrets and no file is on record, none is written.
        """
        is_on_record = self._state.secrets.sha256 is not None
        self._is_outdated |= content != (self.content if is_on_record else Secrets())
        self.content = content

    def before_commit(self) -> None:
        """Check the file, and stage it if need be. Call it only when the last commit's writes are done."""
        if self._is_staged or self.content is None:
            return
        if self._state.secrets.sha256 is not None and self._stat() != self._checked_stat:
            reads: list[Record] = []
            self._read(reads)
            for read in reads:
                self._journal.add_urgent(read)
        if self._is_outdated:
            self._journal.add_urgent(self._stage(self.content))
            self._is_outdated, self._is_staged = False, True
        if self._problem:
            path, state = self._folder / layout.SECRETS, {"log": layout.SECRETS}
            self._recorder.urgent_event("log-altered", path, self._problem, state=state)
            self._problem = None

    def _read(self, reads: list[Record]) -> Secrets | None:
        """Return the file's content, if it has the recorded hash. A crash may have left it staged."""
        self._checked_stat, recorded = self._stat(), self._state.secrets
        for name in (layout.SECRETS, layout.SECRETS + layout.STAGED_SUFFIX):
            if not (found := self._folder.stat(name)):
                continue
            data, reading = read_bytes(self._folder / name, limit=recorded.size + 1)
            reads.append(read_record(name, "secrets", *reading[:3]))
            if reads[-1]["sha256"] == recorded.sha256:
                # A `chmod -R`, or a restore, may have opened it to others.
                self._is_outdated |= stat.S_IMODE(found.st_mode) != SECRET_MODE
                try:
                    return Secrets.decode(data)
                except MALFORMED:
                    break
        what = "it cannot be read, or is not as written" if self._checked_stat else "it is gone"
        self._problem, self._is_outdated = f"{what}. It is written again from the config in force", True
        return None

    def _stage(self, content: Secrets) -> Record:
        path = self._folder / layout.SECRETS
        # A folder in the way would fail the write or the rename for ever, and so stop all recording.
        for name in (path, path + layout.STAGED_SUFFIX):
            if os.path.isdir(name) and not os.path.islink(name):
                self._problem = f"it cannot be written, since {name} is a folder. Remove that, and reload"
                return new_record("WRITE", layout.SECRETS, "secrets") | {"error": os.strerror(errno.EISDIR)}
        written = write_file(path, [content.encode()], mode=SECRET_MODE)
        return staged_file_record(layout.SECRETS, "secrets", written)

    def _stat(self) -> tuple[int, int] | None:
        found = self._folder.stat(layout.SECRETS)
        return found and (found.st_ino, found.st_ctime_ns)

    def _on_commit(self, _: Commit) -> None:
        """Drop the secrets of the former sinks that have no Error left to receive."""
        if self._is_staged:
            self._is_staged, self._checked_stat = False, self._stat()
        if self.content is not None:
            for name in self.content.former.keys() - self._state.sinks.former.keys():
                del self.content.former[name]
                self._is_outdated = True
