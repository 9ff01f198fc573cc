"""Generated hosts for the `fleet` benchmarks. Each has its own key, and repeats the records of a real run."""

import hashlib
import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from benchmarks.measure import run
from benchmarks.setups import Setup, small_files
from compsuite.provenance.keys import Keys, key_text, new_private, public_pem
from compsuite.records import layout
from compsuite.records.record import new_id, new_record
from compsuite.records.replica import object_key
from compsuite.records.times import SECOND_NS, day_of, timestamp
from compsuite.replica.objects import Part, pack
from compsuite.replica.store import Store

HEARTBEAT_SECONDS = 600
HEARTBEATS_A_DAY = 144
EVENTS_PER_HEARTBEAT = 2
Records = list[dict[str, Any]]
_CHAIN_FIELDS = "prev", "parent_run_id", "seq", "ts"


def real_records(scratch: Path) -> Records:
    """The records of a scan of a few files that has a replica, without the fields of the chain."""
    root = small_files(scratch / "few", 10, 1)
    setup = Setup(
        scratch / "model", root, replica={"url": f"file://{scratch}/model/replica", "host": "model"}
    )
    run(setup.command("scan"))
    lines = (
        line for file in setup.logs.glob("provenance/*.ndjson") for line in file.read_bytes().splitlines()
    )
    return [
        {key: value for key, value in orjson.loads(it).items() if key not in _CHAIN_FIELDS} for it in lines
    ]


class GeneratedHost:
    """A daemon that has run for a day. Every ten minutes it records two files, a heartbeat and an upload."""

    def __init__(self, name: str, model: Records, keys: Path) -> None:
        self._name, self._model = name, model
        private = new_private()
        self._keys = Keys(private, [key_text(private.public_key())])
        (keys / f"{name}.pub").write_bytes(public_pem(private.public_key()))
        self._run, self._prev, self._day = new_id(), "0" * 64, ""
        self._seq = self._commit = self._objects = 0

    def ship_a_day(self, store: Store, heartbeats_per_object: int) -> None:
        start = time.time() - HEARTBEATS_A_DAY * HEARTBEAT_SECONDS
        times = [start + number * HEARTBEAT_SECONDS for number in range(HEARTBEATS_A_DAY)]
        for at in range(0, len(times), heartbeats_per_object):
            self.ship(store, times[at : at + heartbeats_per_object])

    def ship(self, store: Store, times: list[float]) -> None:
        """Store the commits of these heartbeats as one object for each day."""
        for day, some in itertools.groupby((timestamp(int(it * SECOND_NS)) for it in times), day_of):
            data = b"".join(self._seal(records, ts) for ts in some for records in self._commits())
            self._objects += 1
            part = Part(Path(layout.ledger_name(day)).name, data)
            assert store.put_new(object_key(self._name, 1, self._objects), pack(part))

    def _commits(self) -> Iterator[Records]:
        if not self._commit:
            start = orjson.loads(orjson.dumps(self._like("RUN", "start")[0]))
            start["command"], start["config"]["replica"]["host"] = "run", self._name
            yield [start]
        events = [it for it in self._model if it["verb"] == "CLASSIFY"][:EVENTS_PER_HEARTBEAT]
        yield [*self._like("READ", "content")[:EVENTS_PER_HEARTBEAT], *events]
        yield [dict(new_record("SCAN", "/srv", "heartbeat"), passes=2)]
        yield self._like("REPLICATE", "object")[:1]

    def _like(self, verb: str, detail: str) -> Records:
        return [record for record in self._model if (record["verb"], record["detail"]) == (verb, detail)]

    def _seal(self, records: Records, ts: str) -> bytes:
        if day_of(ts) != self._day:
            self._day = day_of(ts)
            records = [*records, self._like("WRITE", "audit")[0] | {"target": layout.audit_name(self._day)}]
        self._commit += 1
        seal = dict(new_record("SEAL", None, "commit"), commit=self._commit, records=len(records))
        lines = []
        for record in (*records, seal | {"key": self._keys.trusted[0]}):
            self._seq += 1
            chain = dict(zip(_CHAIN_FIELDS, (self._prev, self._run, self._seq, ts), strict=True))
            line = orjson.dumps(chain | record | {"action_id": new_id()})
            lines.append(self._keys.sign(line[:-1]) if record["verb"] == "SEAL" else line + b"\n")
            self._prev = hashlib.sha256(lines[-1]).hexdigest()
        return b"".join(lines)
