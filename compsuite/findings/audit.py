"""One standing audit: list the failures since the last one, triage the worst, and check the citations.

It runs in a subprocess.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from compsuite import verify
from compsuite.errors import CannotWork
from compsuite.findings.failures import (
    CAUSES,
    CAUSES_WITHOUT_RECORD,
    MAX_CHARACTERS,
    FailureGroup,
    LoggedFailure,
    add_to_groups,
    failures_after,
)
from compsuite.findings.triage import Triage, TriageResult
from compsuite.provenance import read_file
from compsuite.provenance.folder import LogFolder
from compsuite.query.lines import LineReader, Notices
from compsuite.records import layout
from compsuite.records.fields import Record
from compsuite.records.record import Position, read_record

DAYS_VERIFIED_AGAIN = 7
"""How many days before the last audit are verified again. All of them would make audits ever slower."""
_REPEATED_EVENT = re.compile(rf"\S+: the writer recorded ({'|'.join(CAUSES)}):")
_PLACE = re.compile(r"(provenance/provenance-[\d-]+\.ndjson)(?:\.gz)?:(\d+)")


@dataclass
class AuditResult:
    """What one audit found, for its report and its ledger record."""

    recorded: dict[str, FailureGroup] = field(default_factory=dict)
    """The new failures, by cause."""
    found: list[tuple[str, TriageResult]] = field(default_factory=list)
    """The results of triage, each with its cause."""
    deferred: list[FailureGroup] = field(default_factory=list)
    """The groups that the budget did not reach. The next audit takes them up."""
    places: dict[str, str] = field(default_factory=dict)
    """For each failure's place, the ledger line to cite."""
    reads: list[Record] = field(default_factory=list)
    queries: int = 0


@dataclass
class StandingAudit:
    """The inputs of one audit. `run` carries it out."""

    triage: Triage
    last_audit: dict[str, Any]
    """What the previous audit recorded."""
    keys: list[str]
    """The paths of the public keys."""
    finding_file_failures: list[LoggedFailure]
    """The findings' files that are missing or altered."""
    max_groups: int

    def run(self) -> AuditResult:
        """Carry out the audit. Any exception becomes CannotWork."""
        try:
            return self._run()
        except Exception as error:
            # It reads a ledger that may hold anything, and its failure is only to be reported.
            raise CannotWork(f"{error!r:.300}") from None

    def _run(self) -> AuditResult:
        triage, budget = self.triage, self.triage.queries_left
        outcome = AuditResult(reads=triage.checker.reads)
        groups = self._group_failures(outcome.recorded)
        for number, group in enumerate(sorted(groups.values(), key=lambda group: group.sort_key)):
            if number >= self.max_groups or triage.queries_left <= 0:
                outcome.deferred.append(group)
                continue
            outcome.found += ((group.cause, result) for result in triage.investigate(group))
            if left := triage.left_over:
                outcome.deferred.append(FailureGroup(group.cause, left[0], len(left), group.deferrals))
        outcome.queries = budget - triage.queries_left
        failures = [
            failure
            for group in outcome.recorded.values()
            for failure in (*group.listed, group.last)
            if failure
        ]
        failures += (failure for _, result in outcome.found for failure in result.failures)
        outcome.places = self._check_citations(failures + [group.first for group in outcome.deferred])
        return outcome

    def _group_failures(self, recorded: dict[str, FailureGroup]) -> dict[str, FailureGroup]:
        """The groups to triage: the new failures, which also go to `recorded`, and the deferred ones."""
        ledger, groups = self.triage.checker.ledger, dict[str, FailureGroup]()
        through = Position(**self.last_audit.get("through", {}))
        waiting = {item["cause"]: item for item in self.last_audit.get("deferred", ())}
        resumed = [item for cause, item in waiting.items() if cause not in CAUSES_WITHOUT_RECORD]
        start = min([through, *(Position(**item["after"]) for item in resumed)], key=lambda at: at.commit)
        firsts = {item["cause"]: LoggedFailure("", item["place"], "").order for item in resumed}
        for failure in failures_after(ledger, start):
            if failure.order > (layout.ledger_name(through.day), through.line):
                add_to_groups([failure], recorded)
                add_to_groups([failure], groups)
            elif failure.cause in firsts and failure.order >= firsts[failure.cause]:
                add_to_groups([failure], groups)
        others = [*self._verifier_failures(), *self.finding_file_failures]
        others += self._pruned_failures(through, resumed, "pruned" in waiting)
        for target in (recorded, groups):
            add_to_groups(others, target)
        for cause in waiting.keys() & groups.keys():
            groups[cause].deferrals = waiting[cause]["deferrals"]
        return groups

    @property
    def _last_seal_place(self) -> str:
        """The file and line of the last SEAL that the audit sees."""
        head = self.triage.checker.ledger.head
        return f"{layout.ledger_name(head.day)}:{head.line}"

    def _pruned_failures(
        self, through: Position, resumed: list[Any], was_deferred: bool
    ) -> Iterator[LoggedFailure]:
        """One failure if days were pruned before an audit had dealt with them."""
        first = LogFolder(self.triage.checker.ledger.logs).ledger_days()[0]
        lost = [item for item in resumed if item["place"] < layout.ledger_name(first)]
        if lost or was_deferred or "" < through.day < first:
            causes = "".join(f"; deferred before that: {item['count']} {item['cause']}" for item in lost)
            yield LoggedFailure(
                "pruned", self._last_seal_place, f"the ledger now begins on {first}{causes}"[:MAX_CHARACTERS]
            )

    def _verifier_failures(self) -> Iterator[LoggedFailure]:
        """Verify the ledger, and give the verifier's failures and notes.

        The ledger's own lines need no READ record. The base file and the keys get theirs here.
        """
        checker = self.triage.checker
        folder = LogFolder(checker.ledger.logs)
        for name in folder.base_files()[-1:]:
            checker.reads.append(read_record(name, "checkpoint", *read_file(folder / name)[:3]))
        checker.reads += (
            read_record(key, "key", *read_file(key, follow_links=True)[:3]) for key in self.keys
        )
        since = self.last_audit.get("verified_ts")
        earlier = [day for day in folder.ledger_days() if day < (since or "")[:10]]
        try:
            report = verify.verify(
                folder.path,
                keys=self.keys,
                since=since,
                ledger_only=True,
                accept_export=False,
                accept_acknowledged=True,
                skip_through=max(earlier[:-DAYS_VERIFIED_AGAIN], default=""),
            )
        except (verify.BadRequest, verify.CannotCheck) as error:
            yield LoggedFailure(
                "verify-note",
                self._last_seal_place,
                f"the verifier could not check: {error}"[:MAX_CHARACTERS],
            )
            return
        texts = [
            ("verify-failed", f"{each.file}:{each.line}: expected {each.expected}, found {each.found}")
            for each in report.failures
        ]
        if report.outside:
            texts.append(("verify-failed", f"{report.outside} failures lie before the last audit"))
        # A note that only repeats a system event would be listed twice.
        notes = [note for note in report.notes if not _REPEATED_EVENT.match(note)]
        for cause, text in (*texts, *(("verify-note", note) for note in notes)):
            place = _PLACE.match(text)
            yield LoggedFailure(
                cause, f"{place[1]}:{place[2]}" if place else self._last_seal_place, text[:MAX_CHARACTERS]
            )

    def _check_citations(self, failures: list[LoggedFailure]) -> dict[str, str]:
        """Return the ledger line to cite for each failure's place.

        If the line at that place does not hold the failure, the last SEAL is cited instead.
        """
        folder = LogFolder(self.triage.checker.ledger.logs)
        places = {failure.place: self._last_seal_place for failure in failures}
        for file, some in itertools.groupby(sorted(failures, key=lambda x: x.order), lambda x: x.order[0]):
            marks = {
                failure.order[1]: failure.expected_text.encode()
                for failure in sorted(some, key=lambda x: x.expected_text)
            }
            with LineReader(folder, file, Notices.silent()) as lines:
                for line in itertools.islice(lines, max(marks)):
                    if (number := lines.number) in marks and marks[number] in line:
                        places[f"{file}:{number}"] = f"{folder.stored_name(file)}:{number}"
        return places
