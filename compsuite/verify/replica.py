"""What the verifier knows of a replica: its anchors, the records of uploads, and a folder from `fetch`."""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from compsuite.verify import layout
from compsuite.verify.anchors import Anchor
from compsuite.verify.commits import ParsedCommit
from compsuite.verify.damage import DamageKey, DamageKind
from compsuite.verify.folder import UntrustedFolder, UnusableFile
from compsuite.verify.records import Record, dig, parse, strings
from compsuite.verify.report import Criterion, Failure, Report, quote

MAX_DESCRIPTION_BYTES = 16 << 20
MAX_SEALS_REMEMBERED = 64


class ReplicaAnchors(NamedTuple):
    """What a replica holds. An anchor's `file` is its history's URL, and `line` its object's number."""

    anchors: list[Anchor]
    faults: list[Failure]
    """The objects that are missing, changed or unusable."""
    damage: dict[str, Failure]
    """The damage in the replica's ledger that nobody has acknowledged there, by its id."""

    def report_failures(self, report: Report) -> None:
        """Fail what is wrong with the replica, but for damage that it has from the verified ledger."""
        own = {key.id for key in report.damage}
        for failure in (*self.faults, *(each for id, each in self.damage.items() if id not in own)):
            report.add(failure, DamageKey(DamageKind.REPLICA, failure.file))


class UploadCheck:
    """Checks that each REPLICATE record speaks of an earlier commit of this ledger."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._seals: deque[tuple[int, str]] = deque(maxlen=MAX_SEALS_REMEMBERED)
        """The number and the time of the latest authentic commits."""

    def check(self, commit: ParsedCommit, seal: Record) -> None:
        """Take in a commit that is authentic."""
        for line, _, record in commit.by_verb["REPLICATE"]:
            number, ts = (dig(record, "shipped", key) for key in ("commit", "ts"))
            known = next((time for each, time in self._seals if each == number), ts)
            if type(number) is not int or number >= seal["commit"]:
                expected, found = "an upload of earlier commits", f"one up to commit {quote(number)}"
            elif ts != known:
                expected, found = f"an upload up to commit {number}, of {known}", f"one of {quote(ts)}"
            else:
                continue
            self._report.fail(Criterion.SEQUENCE, commit.file, line, expected, found)
        self._seals.append((seal["commit"], seal["ts"]))


@dataclass
class FetchedCopy:
    """The content of replica.json. It is not signed, so it excuses only files that hold no evidence."""

    source: str
    remarks: list[str]
    """What `fetch` found wrong with the replica, or worth a note."""
    anchors: list[Anchor]
    """The last SEAL of each of the host's earlier histories."""

    @classmethod
    def read(cls, folder: UntrustedFolder) -> "FetchedCopy | None":
        """None unless the folder has such a file. A damaged one then fails as a file without a record."""
        try:
            with folder.open(layout.FETCHED) as stream:
                found = parse(stream.read(MAX_DESCRIPTION_BYTES)) or {}
        except UnusableFile:
            return None
        if found.get("format") != 1 or not isinstance(found.get("source"), str):
            return None
        anchors = [Anchor(layout.FETCHED, 1, text.encode()) for text in strings(found.get("anchors"))]
        return cls(
            quote(found["source"]), strings(found.get("problems")) + strings(found.get("notes")), anchors
        )

    def describe(self, report: Report) -> None:
        """Add to a report what the copy cannot show."""
        report.unproven.append(
            f"This is a copy from the replica {self.source}. It has the ledger and the logs that follow from"
            " it. The host's other files, such as reflections, findings and the checkpoint, are not"
            " replicated and were not checked."
        )
        for remark in self.remarks:
            report.note(f"{layout.FETCHED}: {remark[:1000]}")
