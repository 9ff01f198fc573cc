"""Finding the failures that the ledger records, and grouping them by cause.

Many failures do no harm, such as a write that worked at the next try. `triage.py` decides which ones matter.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from compsuite.findings.ledger import LedgerView
from compsuite.records.fields import Record
from compsuite.records.record import Commit, Position
from compsuite.records.text import get_name, pluralize
from compsuite.state.findings import ledger_line_of
from compsuite.state.sinks import SINK_PREFIX

MAX_LISTED = 100
"""How many failures of one cause are kept. The rest are only counted."""
MAX_CHARACTERS = 400
# A group that this many audits have deferred goes first in the next, so that none waits for ever.
MAX_DEFERRALS = 3
# All causes, the most serious first. In a failure, `delivery-failed` is followed by the sink's name. A "page"
# is a finding's file.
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
# These causes come from no ledger record, so each audit looks for them again.
CAUSES_WITHOUT_RECORD = ("verify-failed", "verify-note", "page-altered", "page-missing", "pruned")


class LoggedFailure(NamedTuple):
    """One failure that an audit lists."""

    cause: str
    place: str
    """The ledger line to cite, as `file:line`."""
    text: str
    expected_text: str = ""
    """A string that the cited line must hold, such as the record's id."""
    subjects: tuple[str, ...] = ()
    """What failed: a path, a sink, or the ids of Errors. A later success for the same subject resolves it."""
    after: Position = Position()
    """The ledger position before the failure's commit, from which it can be found again."""

    @property
    def order(self) -> tuple[str, int]:
        """The file and the line number, for sorting failures in ledger order."""
        file, _, line = self.place.rpartition(":")
        return file, int(line)


@dataclass
class FailureGroup:
    """The failures that have one cause."""

    cause: str
    first: LoggedFailure
    count: int = 0
    deferrals: int = 0
    """How many earlier audits have deferred this group."""
    listed: list[LoggedFailure] = field(default_factory=list)
    """The first MAX_LISTED failures."""
    last: LoggedFailure | None = None

    @property
    def kind(self) -> str:
        """The cause without a sink's name, as CAUSES lists it."""
        return self.cause.partition(" ")[0]

    @property
    def sort_key(self) -> tuple[bool, int, str]:
        """The order in which to triage groups: those deferred too often first, and then the most serious."""
        return self.deferrals < MAX_DEFERRALS, CAUSES.index(self.kind), self.cause

    def as_deferred(self) -> dict[str, Any]:
        """Return the group as the audit's record stores it, so that the next audit can find its failures
        again."""
        where = {"place": self.first.place, "after": self.first.after._asdict()}
        return {"cause": self.cause, "count": self.count, "deferrals": self.deferrals + 1} | where


def add_to_groups(failures: Iterable[LoggedFailure], groups: dict[str, FailureGroup]) -> None:
    """Add each failure to the group for its cause."""
    for failure in failures:
        group = groups.setdefault(failure.cause, FailureGroup(failure.cause, failure))
        group.count, group.last = group.count + 1, failure
        if len(group.listed) < MAX_LISTED:
            group.listed.append(failure)


def failures_after(ledger: LedgerView, after: Position) -> Iterator[LoggedFailure]:
    """Yield the failures that the ledger records after a position."""
    for before, commit in ledger.commits(after):
        yield from filter(None, (failure_at(commit, at, before) for at in range(len(commit.records))))


def failure_at(commit: Commit, at: int, before: Position) -> LoggedFailure | None:
    """Return the failure that the commit's record at index `at` reports, if it reports one."""
    record = commit.records[at]
    if not (found := _describe_failure(record)):
        return None
    cause, text, *subjects = found
    text = f"{commit.ts} {text}"[:MAX_CHARACTERS]
    return LoggedFailure(
        cause, ledger_line_of(commit, at), text, record["action_id"], tuple(subjects), before
    )


def _describe_failure(record: Record) -> tuple[str, ...] | None:
    """Return the cause, the text and then the subjects of the record's failure, or None if it has none."""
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
            return "delivery-lost", f"{target}, for {pluralize(record['lost'], 'Error')}: {record['error']}"
        if record.get("ids"):
            text = f"{target}, for {pluralize(len(record['ids']), 'Error')}: {record['error']}"
            return f"delivery-failed {target.removeprefix(SINK_PREFIX)}", text, *record["ids"]
        return "write-failed", f"{target}: {record['error']}", written_subject(record)
    elif record.get("self_check") == "fail":
        return "self-check-failed", f"the self-check of {target} failed"
    return None


def written_subject(write: Record) -> str:
    """Return the subject of a WRITE record, which is usually its target.

    A base file or an audit's report (`advice`) has another name at the next try, so its `detail` is used.
    """
    subject: str = write["detail"] if write["detail"] in ("base", "advice") else write["target"]
    return subject
