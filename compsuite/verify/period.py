"""The part of the history that the verdict is about, and an export's description of itself."""

import hashlib
from dataclasses import asdict, dataclass
from typing import Self

import orjson

from compsuite.verify import names
from compsuite.verify.folder import Absent, Folder, Unusable
from compsuite.verify.records import parse, seconds
from compsuite.verify.report import Criterion, Report

DESCRIPTION_BYTES = 16 << 20
_CHECKSUM_BYTES = len(',"sha256":""}\n') + 64


@dataclass
class Export:
    """The content of export.json. It is unsigned: its checksum finds damage, and stops no forger."""

    since: str
    until: str
    days: list[str]
    first_prev: str
    last_hash: str
    escalations_offset: int
    keys: dict[str, str]
    """The hash of each public key file."""
    omitted: list[str]
    """Whole files with a WRITE record in the period that are not in the export."""

    def encode(self) -> bytes:
        return _with_checksum(orjson.dumps({"format": 1, **asdict(self)})[:-1])

    @classmethod
    def decode(cls, data: bytes) -> Self | None:
        found = parse(data)
        if not found or data != _with_checksum(data[:-_CHECKSUM_BYTES]):
            return None
        export = cls(**{name: found.get(name) for name in cls.__annotations__})  # type: ignore[arg-type]
        lists = (export.days, export.omitted)
        sound = (
            None not in (seconds(export.since), seconds(export.until))
            and all(type(items) is list and all(type(item) is str for item in items) for items in lists)
            and type(export.escalations_offset) is int
            and type(export.keys) is dict
            and export.days
        )
        return export if sound else None

    def may_omit(self, name: str) -> bool:
        """The period's own reflections and summaries are never left out, whatever the description says."""
        day = names.day_of(name)
        return name in self.omitted and not (day and name.endswith(".md") and day >= self.days[0])


def _with_checksum(body: bytes) -> bytes:
    return b'%b,"sha256":"%b"}\n' % (body, hashlib.sha256(body).hexdigest().encode())


def read_export(folder: Folder, report: Report) -> Export | None:
    try:
        with folder.open(names.EXPORT) as stream:
            export = Export.decode(stream.read(DESCRIPTION_BYTES))
    except Absent:
        return None
    except Unusable:
        export = None
    if export is None:
        report.fail(Criterion.BYTES, names.EXPORT, 1, "an export's description", "a damaged one")
        return None
    for name, wanted in export.keys.items():
        try:
            found = folder.digest(name, DESCRIPTION_BYTES).sha256
        except Unusable as error:
            found = str(error)
        if found != wanted or not (name.startswith("keys/") and name.endswith(".pub")):
            report.fail(Criterion.BYTES, name, 1, f"the public key that {names.EXPORT} lists", found)
    return export


@dataclass(frozen=True)
class Period:
    """Both ends are inclusive timestamps, which compare as text."""

    since: str | None
    until: str | None
    export: Export | None

    @property
    def first_whole_day(self) -> str | None:
        return self.since[:10] if self.since and self.since.endswith("T00:00:00.000000Z") else None

    def has_day(self, day: str) -> bool:
        return (not self.since or day >= self.since[:10]) and (not self.until or day <= self.until[:10])

    def claims(self, ts: str) -> bool:
        """Whether a commit of that time must be there. The auditor's word outranks the export's."""
        since = self.since or (self.export.since if self.export else ts)
        until = self.until or (self.export.until if self.export else ts)
        return since <= ts <= until
