"""Leads: the explicit failures in the ledger, grouped by cause. A lead is not a verdict."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from compsuite.findings.ledger import LedgerView
from compsuite.findings.page import so_many
from compsuite.records.record import Commit, Position, Record
from compsuite.records.text import get_name
from compsuite.state.findings import place_of
from compsuite.state.sinks import SINK_PREFIX

MAX_LISTED = 100
MAX_CHARACTERS = 400
# A group that has waited for this many audits goes first, so that none waits for ever.
MAX_DEFERRALS = 3
# The most consequential first. A delivery's cause is followed by its sink's name.
CAUSES = (
    "verify-failed",
    "self-check-failed",
    "delivery-lost",
    "delivery-failed",
    "ledger-damaged",
    "log-altered",
    "record-rejected",
    "page-altered",
    "root-lost",
    "read-failed",
    "log-unwritable",
    "write-failed",
    "events-lost",
    "coverage-gap",
    "checkpoint-damaged",
    "unclean-stop",
    "checkpoint-missing",
    "watch-limit",
    "sink-failing",
    "config-invalid",
    "clock-stepped",
    "page-missing",
    "pruned",
    "verify-note",
)
# These are not records, and each audit looks for them afresh.
NOT_RECORDS = ("verify-failed", "verify-note", "page-altered", "page-missing", "pruned")


class LoggedFailure(NamedTuple):
    cause: str
    place: str
    text: str
    mark: str = ""
    """What the cited line must hold."""
    subjects: tuple[str, ...] = ()
    """What a later success would have to concern."""
    after: Position = Position()
    """Where to read on from, to meet it again."""

    @property
    def order(self) -> tuple[str, int]:
        file, _, line = self.place.rpartition(":")
        return file, int(line)


@dataclass
class Group:
    cause: str
    first: LoggedFailure
    count: int = 0
    deferrals: int = 0
    listed: list[LoggedFailure] = field(default_factory=list)
    last: LoggedFailure | None = None

    @property
    def kind(self) -> str:
        return self.cause.partition(" ")[0]

    @property
    def urgency(self) -> tuple[bool, int, str]:
        return self.deferrals < MAX_DEFERRALS, CAUSES.index(self.kind), self.cause

    def deferred(self) -> dict[str, Any]:
        """For the audit's record. The next audit finds the leads again from there."""
        where = {"place": self.first.place, "after": self.first.after._asdict()}
        return {"cause": self.cause, "count": self.count, "deferrals": self.deferrals + 1} | where


def grouped(leads: Iterable[LoggedFailure], groups: dict[str, Group]) -> None:
    for lead in leads:
        group = groups.setdefault(lead.cause, Group(lead.cause, lead))
        group.count, group.last = group.count + 1, lead
        if len(group.listed) < MAX_LISTED:
            group.listed.append(lead)


def ledger_leads(ledger: LedgerView, after: Position) -> Iterator[LoggedFailure]:
    for before, commit in ledger.commits(after):
        yield from filter(None, (lead_in(commit, at, before) for at in range(len(commit.records))))


def lead_in(commit: Commit, at: int, before: Position) -> LoggedFailure | None:
    record = commit.records[at]
    if not (found := _failure(record)):
        return None
    cause, text, *subjects = found
    text = f"{commit.ts} {text}"[:MAX_CHARACTERS]
    return LoggedFailure(cause, place_of(commit, at), text, record["action_id"], tuple(subjects), before)


def _failure(record: Record) -> tuple[str, ...] | None:
    """Its cause, its words and its subjects."""
    verb, target = record["verb"], record["target"]
    if verb == "CLASSIFY":
        event = record["event"]
        if event["event"] == "system" and event["rule"] in CAUSES:
            subject = SINK_PREFIX + event["sink"] if "sink" in event else target
            return event["rule"], f"{target}: {event['reason']}", subject
    elif verb == "READ" and "error" in record and "claimed_by" not in record:
        return "read-failed", f"{target}: {record['error']}", get_name(record, "target")
    elif verb == "WRITE" and "error" in record:
        if record["detail"] == "lost":
            return "delivery-lost", f"{target}, for {so_many(record['lost'], 'Error')}: {record['error']}"
        if record.get("ids"):
            text = f"{target}, for {so_many(len(record['ids']), 'Error')}: {record['error']}"
            return f"delivery-failed {target.removeprefix(SINK_PREFIX)}", text, *record["ids"]
        return "write-failed", f"{target}: {record['error']}", written_subject(record)
    elif record.get("self_check") == "fail":
        return "self-check-failed", f"the self-check of {target} failed"
    return None


def written_subject(write: Record) -> str:
    """A base file or a report has another name at the next try."""
    subject: str = write["detail"] if write["detail"] in ("base", "advice") else write["target"]
    return subject
