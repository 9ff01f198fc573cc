"""Anchors: SEAL lines that were copied elsewhere, and must still be in the ledger."""

import gzip
import re
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import BinaryIO, NamedTuple, cast

from compsuite.verify.commits import Commit
from compsuite.verify.folder import GZIP_ERRORS, describe, pieces
from compsuite.verify.keys import signer_of
from compsuite.verify.period import Period
from compsuite.verify.records import Record, misshapen, parse
from compsuite.verify.report import BadRequest, Criterion, Report

_GZIP_MAGIC = b"\x1f\x8b"
_SEAL = re.compile(rb'\{"[^{}]{1,2000},"signature":"[A-Za-z0-9+/]{86}=="\}')


class Anchor(NamedTuple):
    file: str
    line: int
    text: bytes


def read_anchors(path: str) -> Iterator[Anchor]:
    """The SEAL lines in a capture, whatever surrounds them."""
    try:
        with open(path, "rb") as file:
            stream = cast(BinaryIO, gzip.open(file)) if file.peek(2)[:2] == _GZIP_MAGIC else file  # noqa: SIM115
            number = 1
            for piece in pieces(stream):
                if b"signature" in piece:
                    # Inside a JSON string, as journalctl -o json has it, only the quotes are escaped.
                    for text in _SEAL.findall(piece.replace(b'\\"', b'"').replace(b"\\/", b"/")):
                        yield Anchor(path, number, text + b"\n")
                number += piece.endswith(b"\n")
    except (OSError, *GZIP_ERRORS) as error:
        cause = getattr(error, "strerror", None) or describe(error)
        raise BadRequest(f"cannot read the anchor file {path}: {cause}. Check --anchor.") from None


class Anchors:
    def __init__(self, files: Sequence[str], anchors: Sequence[Anchor], report: Report) -> None:
        self._report = report
        self._unused = dict.fromkeys(files)
        self._newest = 0
        self._waiting: dict[int, list[Anchor]] = {}
        self._unmet: list[tuple[Anchor, str]] = []
        for anchor in anchors:
            seal = parse(anchor.text)
            if seal and seal.get("verb") == "SEAL" and not misshapen("SEAL", seal):
                self._waiting.setdefault(seal["commit"], []).append(anchor)

    def check(self, commit: Commit, seal: Record) -> None:
        if not commit.signed:
            return
        for anchor in self._waiting.pop(seal["commit"], ()):
            if anchor.text == commit.entries[-1][1]:
                self._unused.pop(anchor.file, None)
                self._newest = max(self._newest, seal["commit"])
            else:
                self._unmet.append((anchor, f"another SEAL at {commit.file}:{commit.last_line}"))

    def finish(self, trusted: Sequence[bytes], prune: Record | None, period: Period, head: int) -> None:
        absent = f"no such SEAL in the ledger, which ends at commit {head}"
        self._unmet += [(anchor, absent) for anchors in self._waiting.values() for anchor in anchors]
        ignored = outside = 0
        for anchor, found in self._unmet:
            seal = parse(anchor.text) or {}
            if signer_of(anchor.text, seal["key"]) not in trusted:
                ignored += 1
                continue
            self._unused.pop(anchor.file, None)
            if not period.claims(seal["ts"]):
                outside += 1
            elif not (prune and _is_pruned(anchor, seal["commit"], prune)):
                expected = f"commit {seal['commit']} of {seal['ts']}"
                self._report.fail(Criterion.ANCHORS, anchor.file, anchor.line, expected, found)
        for file in self._unused:
            self._report.fail(Criterion.ANCHORS, file, 1, "a SEAL line signed by a trusted key", "none")
        if ignored:
            self._report.note(f"{ignored} SEAL lines in the anchor files are not signed by a trusted key")
        if outside:
            self._report.unproven.append(f"{outside} anchors from outside the period are not in this ledger.")
        if self._newest < head:
            which = f"The commits after number {self._newest} have" if self._newest else "This ledger has"
            self._report.unproven.append(
                f"{which} no anchor: a holder of the key could have rewritten them, and anyone could have"
                " removed later ones."
            )


def _is_pruned(anchor: Anchor, commit: int, prune: Record) -> bool:
    if commit == prune["last_commit"]:
        return bool(sha256(anchor.text).hexdigest() == prune["last_hash"])
    return bool(commit < prune["last_commit"])
