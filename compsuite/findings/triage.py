"""Triage: deciding for each group of failures whether it did harm.

The work is limited by a budget of queries. A query is one pass over the ledger, or one check of a file.
"""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from compsuite.findings.criteria import CriteriaChecker
from compsuite.findings.failures import (
    MAX_CHARACTERS,
    MAX_LISTED,
    FailureGroup,
    LoggedFailure,
    failure_at,
    written_subject,
)
from compsuite.provenance import read_file
from compsuite.provenance.folder import LogFolder
from compsuite.records import layout
from compsuite.records.fields import Record
from compsuite.records.lines import event_line
from compsuite.records.record import MAX_LINE_BYTES, Position, read_record
from compsuite.records.text import as_text, get_name, pluralize
from compsuite.state.acceptance import Criterion, delivery_criteria, new_criterion
from compsuite.state.findings import MAX_CITATIONS, describe_error, ledger_line_of
from compsuite.state.sinks import SINK_PREFIX

_GAP_TEXT = "later passes caught up, but a file that came and went meanwhile left no trace"
# The verdict and its text for a failure that a later record has resolved, by cause.
_VERDICTS_ONCE_RESOLVED = {
    "write-failed": ("harmless", "written at a later try"),
    "unclean-stop": ("harmless", "the start repaired the logs and finished its first pass"),
    "sink-failing": ("harmless", "the sink has since taken a message"),
    "watch-limit": ("low", "the root is scanned instead, which misses files that come and go"),
    "root-lost": ("low", _GAP_TEXT),
    "log-unwritable": ("low", _GAP_TEXT),
    "events-lost": ("low", _GAP_TEXT),
    "coverage-gap": ("low", _GAP_TEXT),
}
# The verdict and its text for the causes that need no investigation.
_FIXED_VERDICTS = {
    "verify-failed": ("defect", "the ledger does not verify; run `compsuite verify`"),
    "delivery-lost": ("defect", "Errors were given up, and will never reach a sink"),
    "page-altered": ("defect", "a finding's file was edited; move it out, and the next audit writes it anew"),
    "page-missing": ("mend", "a finding's file was missing"),
    "ledger-damaged": ("high", "the writer found its ledger damaged; run `compsuite verify`"),
    "log-altered": ("high", "the writer found a log changed; run `compsuite verify`"),
    "record-rejected": ("high", "a sealed record could not be applied; find out what wrote it"),
    "config-invalid": ("medium", "a reload was refused, so the config in force may not be the one on disk"),
    "checkpoint-damaged": ("medium", "the state was rebuilt, but find out who changed the checkpoint"),
    "checkpoint-missing": ("harmless", "the state was rebuilt from the ledger"),
    "pruned": ("medium", "days were pruned before an audit had covered them"),
    "clock-stepped": ("low", "times around the step may be out of order"),
    "verify-note": ("low", "the verifier has notes; they change no verdict"),
}


class TriageResult(NamedTuple):
    """The verdict on some failures of one group."""

    verdict: str
    """What to do. `defect` opens a finding, `mend` has a finding's missing file written again, and `harmless`
    needs nothing. A priority (`high`, `medium` or `low`) flags the failures for a person in the report."""
    text: str
    failures: list[LoggedFailure]
    criteria: tuple[Criterion, ...] = ()
    """The acceptance criteria for a defect's finding."""


@dataclass
class Triage:
    """Investigates groups of failures, and keeps count of the queries that are left."""

    checker: CriteriaChecker
    unreadable: set[str]
    """The paths that the index has as unreadable. An event has already reported each of them."""
    queries_left: int
    left_over: list[LoggedFailure] = field(default_factory=list)
    """The failures of the last group that could not be investigated within the budget."""

    def investigate(self, group: FailureGroup) -> list[TriageResult]:
        """Return the verdicts on a group's failures. Call it only while a query is left."""
        self.left_over = []
        if group.kind in _FIXED_VERDICTS:
            return [TriageResult(*_FIXED_VERDICTS[group.kind], group.listed)]
        self.queries_left -= 1
        if group.kind == "self-check-failed":
            return self._investigate_self_check(group)
        unresolved, resolved, most_tries = self._find_later_successes(group)
        failures = list(dict.fromkeys(unresolved.values()))
        if group.kind == "delivery-failed":
            sink = group.cause.partition(" ")[2]
            late = (
                f"{pluralize(len(resolved), 'Error')} reached the sink {sink} after all,"
                f" on try {most_tries} at the latest, counting from the first failure cited"
            )
            # Only the oldest message is retried, so the Errors queued behind it have no failure on record.
            undelivered = pluralize(max(len(unresolved), self.checker.backlogs.get(sink, 0)), "Error")
            first_id = next(iter(unresolved), "")
            lost = f"{undelivered} never reached the sink {sink}; the first has the id {first_id}"
            results = [TriageResult("defect", lost, failures, tuple(delivery_criteria(sink)))]
            results.append(TriageResult("harmless", late, resolved))
        elif group.kind == "read-failed":
            results = self._investigate_reads(unresolved)
            results.append(TriageResult("harmless", "read at a later try, or recorded as gone", resolved))
        else:
            severity = "high" if group.kind == "root-lost" else "medium"
            results = [TriageResult(severity, "no record shows yet that this was overcome", failures)]
            results.append(TriageResult(*_VERDICTS_ONCE_RESOLVED[group.kind], resolved))
        return [
            result._replace(failures=result.failures[:MAX_LISTED]) for result in results if result.failures
        ]

    def _find_later_successes(
        self, group: FailureGroup
    ) -> tuple[dict[str, LoggedFailure], list[LoggedFailure], int]:
        """Read the ledger from the group's first failure on, and see which subjects succeeded later.

        Returns the first failure of each subject that did not, the first failure of each that did, and the
        largest number of tries that a success took.
        """
        unresolved: dict[str, LoggedFailure] = {}
        resolved: list[LoggedFailure] = []
        tries: Counter[str] = Counter()
        most_tries = 0
        for before, commit in self.checker.ledger.commits(group.first.after):
            for at, record in enumerate(commit.records):
                failure = failure_at(commit, at, before)
                if failure and failure.cause == group.cause and failure.order >= group.first.order:
                    for subject in failure.subjects:
                        unresolved.setdefault(subject, failure)
                        tries[subject] += 1
                elif unresolved and "error" not in record:
                    for subject in _subjects_resolved_by(record, group, unresolved):
                        if subject in unresolved:
                            resolved.append(unresolved.pop(subject))
                            most_tries = max(most_tries, tries.pop(subject) + 1)
        return unresolved, resolved, most_tries

    def _investigate_reads(self, unresolved: dict[str, LoggedFailure]) -> list[TriageResult]:
        """Check whether the files whose reads failed, and that were not read later, can be read now."""
        reported, readable, unreported = [], [], []
        criteria: list[Criterion] = []
        for path, failure in unresolved.items():
            criterion = new_criterion("readable", os.path.join(self.checker.ledger.logs, path))
            if path in self.unreadable:
                reported.append(failure)
            elif self.queries_left <= 0 or len(criteria) >= MAX_CITATIONS:
                self.left_over.append(failure)
            else:
                self.queries_left -= 1
                if problem := self.checker.check(criterion):
                    unreported.append(failure._replace(text=f"{as_text(path):.300} {problem:.100}"))
                    criteria.append(criterion)
                else:
                    readable.append(failure)
        return [
            TriageResult("defect", "still unreadable, and no event says so", unreported, tuple(criteria)),
            TriageResult("medium", "still unreadable, as an event has said", reported),
            TriageResult("harmless", "readable now, or gone", readable),
        ]

    def _investigate_self_check(self, group: FailureGroup) -> list[TriageResult]:
        """Check whether each of the ledger's Errors around a failed self-check is in `escalations.log`."""
        if self.queries_left <= 0:
            self.left_over = group.listed
            return []
        self.queries_left -= 1
        folder, missing, rest = LogFolder(self.checker.ledger.logs), {}, b""
        # The reflection's period may have begun on the day before.
        days = [day for day in folder.ledger_days() if day < group.first.after.day]
        for _, commit in self.checker.ledger.commits(Position(max(days, default=""))):
            for at, record in enumerate(commit.records):
                if record["severity"] == "Error" and record["verb"] == "CLASSIFY":
                    text = describe_error(record, commit.ts)[:MAX_CHARACTERS]
                    failure = LoggedFailure(
                        group.cause, ledger_line_of(commit, at), text, record["action_id"]
                    )
                    missing[event_line(record, commit.ts)[:-1].encode()] = failure

        def on_chunk(chunk: bytes) -> None:
            nonlocal rest
            *lines, rest = (rest[-MAX_LINE_BYTES:] + chunk).split(b"\n")
            for line in lines:
                missing.pop(line, None)

        reading = read_file(folder / layout.ESCALATIONS, on_chunk)
        self.checker.reads.append(read_record(layout.ESCALATIONS, "criteria", *reading[:3]))
        if missing:
            text = f"{layout.ESCALATIONS} lacks {pluralize(len(missing), 'Error')}"
            return [TriageResult("defect", text, list(missing.values())[:MAX_LISTED])]
        text = f"every Error is in {layout.ESCALATIONS}, but so was something else; run `compsuite verify`"
        return [TriageResult("high", text, group.listed)]


def _subjects_resolved_by(
    record: Record, group: FailureGroup, unresolved: dict[str, LoggedFailure]
) -> Iterable[str]:
    """Return the subjects whose earlier failures this successful record resolves."""
    verb, detail, kind = record["verb"], record["detail"], group.kind
    if kind == "delivery-failed":
        is_delivery = verb == "WRITE" and record["target"] == SINK_PREFIX + group.cause.partition(" ")[2]
        return record["ids"] if is_delivery else ()
    if kind == "read-failed":
        is_read = verb == "READ" and "claimed_by" not in record
        is_over = is_read or (verb == "CLASSIFY" and record["event"]["event"] == "deleted")
        return [get_name(record, "target")] if is_over else ()
    if kind == "sink-failing":
        return [record["target"]] if verb == "WRITE" else ()
    if kind == "write-failed":
        return [written_subject(record)] if verb == "WRITE" else ()
    if kind == "root-lost":
        return [record["target"]] if verb == "CLASSIFY" and detail == "root-restored" else ()
    has_passed = verb == "SCAN" and (detail == "pass" or record.get("passes"))
    return list(unresolved) if has_passed or (verb == "RUN" and detail == "ready") else ()
