"""The period that a verdict covers, and export.json, in which an export describes what it holds."""

import hashlib
from dataclasses import asdict, dataclass
from typing import Self

import orjson

from compsuite.verify import layout
from compsuite.verify.folder import MissingFile, UntrustedFolder, UnusableFile
from compsuite.verify.records import parse, unix_time
from compsuite.verify.report import Criterion, Report

MAX_DESCRIPTION_BYTES = 16 << 20
_CHECKSUM_BYTES = len(',"sha256":""}\n') + 64


@dataclass
class ExportDescription:
    """The content of export.json. It is not signed: its checksum detects damage, but not forgery."""

    since: str
    until: str
    days: list[str]
    first_prev: str
    """The `prev` field of the first ledger line."""
    last_hash: str
    """The hash of the last ledger line."""
    escalations_offset: int
    """The offset in the full escalations.log at which the exported part starts."""
    keys: dict[str, str]
    """The hash of each public key file, by its name."""
    omitted: list[str]
    """Whole files with a WRITE record in the period that are not in the export."""

    def encode(self) -> bytes:
        return _with_checksum(orjson.dumps({"format": 1, **asdict(self)})[:-1])

    @classmethod
    def decode(cls, data: bytes) -> Self | None:
        """The description in these bytes, or None if they are damaged."""
        found = parse(data)
        if not found or data != _with_checksum(data[:-_CHECKSUM_BYTES]):
            return None
        export = cls(**{name: found.get(name) for name in cls.__annotations__})  # type: ignore[arg-type]
        lists = (export.days, export.omitted)
        is_well_formed = (
            None not in (unix_time(export.since), unix_time(export.until))
            and all(type(items) is list and all(type(item) is str for item in items) for items in lists)
            and type(export.escalations_offset) is int
            and type(export.keys) is dict
            and export.days
        )
        return export if is_well_formed else None

    def may_omit(self, name: str) -> bool:
        """Whether a recorded file may be absent. The period's own reflections and summaries never may."""
        day = layout.day_of(name)
        return name in self.omitted and not (day and name.endswith(".md") and day >= self.days[0])


def _with_checksum(body: bytes) -> bytes:
    return b'%b,"sha256":"%b"}\n' % (body, hashlib.sha256(body).hexdigest().encode())


def read_export(folder: UntrustedFolder, report: Report) -> ExportDescription | None:
    """The folder's export.json, if it has an intact one. Damage to it or to its key files is reported."""
    try:
        with folder.open(layout.EXPORT) as stream:
            export = ExportDescription.decode(stream.read(MAX_DESCRIPTION_BYTES))
    except MissingFile:
        return None
    except UnusableFile:
        export = None
    if export is None:
        report.fail(Criterion.BYTES, layout.EXPORT, 1, "an export's description", "a damaged one")
        return None
    for name, expected in export.keys.items():
        try:
            found = folder.digest(name, MAX_DESCRIPTION_BYTES).sha256
        except UnusableFile as error:
            found = str(error)
        if found != expected or not (name.startswith("keys/") and name.endswith(".pub")):
            report.fail(Criterion.BYTES, name, 1, f"the public key that {layout.EXPORT} lists", found)
    return export


@dataclass(frozen=True)
class Period:
    """The time that was asked for, and the export's description if the folder is one.

    Both ends are inclusive timestamps, which compare as text. None leaves that end open.
    """

    since: str | None
    until: str | None
    export: ExportDescription | None
    is_fetched: bool = False
    """Whether `fetch` has built the folder, which then has only the ledger, its base file and the logs."""

    @property
    def first_whole_day(self) -> str | None:
        """The day on which the period starts, if it starts at midnight."""
        return self.since[:10] if self.since and self.since.endswith("T00:00:00.000000Z") else None

    def has_day(self, day: str) -> bool:
        return (not self.since or day >= self.since[:10]) and (not self.until or day <= self.until[:10])

    def includes(self, ts: str) -> bool:
        """Whether a commit of that time must be there. What was asked for outranks what the export says."""
        since = self.since or (self.export.since if self.export else ts)
        until = self.until or (self.export.until if self.export else ts)
        return since <= ts <= until
