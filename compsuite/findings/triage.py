"""Following a group of leads to a verdict. Each pass over the ledger or look at the disk is one query."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from compsuite.findings.criteria import Tester
from compsuite.findings.failures import (
    MAX_CHARACTERS,
    MAX_LISTED,
    Group,
    LoggedFailure,
    lead_in,
    written_subject,
)
from compsuite.findings.page import so_many
from compsuite.provenance import read_file
from compsuite.provenance.folder import LogFolder
from compsuite.records import layout
from compsuite.records.lines import event_line
from compsuite.records.record import MAX_LINE_BYTES, Position, Record, read_record
from compsuite.records.text import as_text, get_name
from compsuite.state.acceptance import Criterion, new_criterion
from compsuite.state.findings import MAX_CITATIONS, describe_error, place_of
from compsuite.state.sinks import SINK_PREFIX

_BLIND = "later passes caught up, but a file that came and went meanwhile left no trace"
# For causes that a later record settles: what is then left to say, and how severe that is.
_SETTLED = {
    "write-failed": ("harmless", "written at a later try"),
    "unclean-stop": ("harmless", "the start repaired the logs and finished its first pass"),
    "sink-failing": ("harmless", "the sink has since taken a message"),
    "watch-limit": ("low", "the root is scanned instead, which misses files that come and go"),
    "root-lost": ("low", _BLIND),
    "log-unwritable": ("low", _BLIND),
    "events-lost": ("low", _BLIND),
    "coverage-gap": ("low", _BLIND),
}
# For causes with nothing further to look up.
_AS_THEY_ARE = {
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


class Result(NamedTuple):
    verdict: str
    """`harmless`, `defect`, `mend`, or the severity with which it is flagged for a person."""
    text: str
    leads: list[LoggedFailure]
    criteria: tuple[Criterion, ...] = ()


@dataclass
class Triage:
    tester: Tester
    unreadable: set[str]
    """The paths that are recorded as such, and so have had their event."""
    queries_left: int
    uncovered: list[LoggedFailure] = field(default_factory=list)
    """Leads of the last group for which no query was left."""

    def follow(self, group: Group) -> list[Result]:
        """Call it only while a query is left."""
        self.uncovered = []
        if group.kind in _AS_THEY_ARE:
            return [Result(*_AS_THEY_ARE[group.kind], group.listed)]
        self.queries_left -= 1
        if group.kind == "self-check-failed":
            return self._follow_self_check(group)
        unsettled, settled, most_tries = self._trace(group)
        leads = list(dict.fromkeys(unsettled.values()))
        if group.kind == "delivery-failed":
            sink = group.cause.partition(" ")[2]
            late = (
                f"{so_many(len(settled), 'Error')} reached the sink {sink} after all,"
                f" on try {most_tries} at the latest, counting from the first failure cited"
            )
            # Only the oldest message is tried, and the Errors behind it have no failure of their own.
            owed = so_many(max(len(unsettled), self.tester.backlogs.get(sink, 0)), "Error")
            lost = f"{owed} never reached the sink {sink}; the first has the id {next(iter(unsettled), '')}"
            results = [Result("defect", lost, leads, (new_criterion("delivered", sink),))]
            results.append(Result("harmless", late, settled))
        elif group.kind == "read-failed":
            results = self._follow_reads(unsettled)
            results.append(Result("harmless", "read at a later try, or recorded as gone", settled))
        else:
            severity = "high" if group.kind == "root-lost" else "medium"
            results = [Result(severity, "no record shows yet that this was overcome", leads)]
            results.append(Result(*_SETTLED[group.kind], settled))
        return [result._replace(leads=result.leads[:MAX_LISTED]) for result in results if result.leads]

    def _trace(self, group: Group) -> tuple[dict[str, LoggedFailure], list[LoggedFailure], int]:
        """The first lead of each subject that no later success settles, of those that one does, and the most
        tries that this took."""
        unsettled: dict[str, LoggedFailure] = {}
        settled: list[LoggedFailure] = []
        tries: Counter[str] = Counter()
        most_tries = 0
        for before, commit in self.tester.ledger.commits(group.first.after):
            for at, record in enumerate(commit.records):
                lead = lead_in(commit, at, before)
                if lead and lead.cause == group.cause and lead.order >= group.first.order:
                    for subject in lead.subjects:
                        unsettled.setdefault(subject, lead)
                        tries[subject] += 1
                elif unsettled and "error" not in record:
                    for subject in _settles(record, group, unsettled):
                        if subject in unsettled:
                            settled.append(unsettled.pop(subject))
                            most_tries = max(most_tries, tries.pop(subject) + 1)
        return unsettled, settled, most_tries

    def _follow_reads(self, unsettled: dict[str, LoggedFailure]) -> list[Result]:
        known, fine, unseen = [], [], []
        criteria: list[Criterion] = []
        for path, lead in unsettled.items():
            criterion = new_criterion("readable", os.path.join(self.tester.ledger.logs, path))
            if path in self.unreadable:
                known.append(lead)
            elif self.queries_left <= 0 or len(criteria) >= MAX_CITATIONS:
                self.uncovered.append(lead)
            else:
                self.queries_left -= 1
                if problem := self.tester.test(criterion):
                    unseen.append(lead._replace(text=f"{as_text(path):.300}: {problem:.100}"))
                    criteria.append(criterion)
                else:
                    fine.append(lead)
        return [
            Result("defect", "still unreadable, and no event says so", unseen, tuple(criteria)),
            Result("medium", "still unreadable, as an event has said", known),
            Result("harmless", "readable now, or gone", fine),
        ]

    def _follow_self_check(self, group: Group) -> list[Result]:
        if self.queries_left <= 0:
            self.uncovered = group.listed
            return []
        self.queries_left -= 1
        folder, missing, rest = LogFolder(self.tester.ledger.logs), {}, b""
        # The reflection's window may have begun on the day before.
        days = [day for day in folder.ledger_days() if day < group.first.after.day]
        for _, commit in self.tester.ledger.commits(Position(max(days, default=""))):
            for at, record in enumerate(commit.records):
                if record["severity"] == "Error" and record["verb"] == "CLASSIFY":
                    text = describe_error(record, commit.ts)[:MAX_CHARACTERS]
                    lead = LoggedFailure(group.cause, place_of(commit, at), text, record["action_id"])
                    missing[event_line(record, commit.ts)[:-1].encode()] = lead

        def take(chunk: bytes) -> None:
            nonlocal rest
            *lines, rest = (rest[-MAX_LINE_BYTES:] + chunk).split(b"\n")
            for line in lines:
                missing.pop(line, None)

        reading = read_file(folder / layout.ESCALATIONS, take)
        self.tester.reads.append(read_record(layout.ESCALATIONS, "criteria", *reading[:3]))
        if missing:
            text = f"{layout.ESCALATIONS} lacks {so_many(len(missing), 'Error')}"
            return [Result("defect", text, list(missing.values())[:MAX_LISTED])]
        text = f"every Error is in {layout.ESCALATIONS}, but so was something else; run `compsuite verify`"
        return [Result("high", text, group.listed)]


def _settles(record: Record, group: Group, unsettled: dict[str, LoggedFailure]) -> Iterable[str]:
    """The subjects whose earlier failures this record makes good."""
    verb, detail, kind = record["verb"], record["detail"], group.kind
    if kind == "delivery-failed":
        return record["ids"] if record["target"] == SINK_PREFIX + group.cause.partition(" ")[2] else ()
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
    return list(unsettled) if has_passed or (verb == "RUN" and detail == "ready") else ()
