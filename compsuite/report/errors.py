"""The period's Errors, grouped by the finding that each joined, and what became of that finding."""

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from compsuite.paths.tree import nearest
from compsuite.records.actors import count_actors, describe_actors
from compsuite.records.fields import Record
from compsuite.records.record import Commit, Position
from compsuite.state.findings import Finding, Findings, ledger_line_of
from compsuite.state.sinks import SINK_PREFIX

MAX_ERRORS = 2000
MAX_SIGNED_OFF = 500
MAX_REJECTIONS = 5
MAX_ALERT_TESTS = 100
MAX_CHARACTERS = 4096
_KEPT_AT_EACH_END = 2000
OUTCOMES = ("open", "review", "accepted", "partly", "resolved")


@dataclass
class ListedError:
    """One Error as the page lists it. `place` is its file and line in the ledger."""

    id: str
    ts: str
    place: str
    event: str
    path: str
    previous_path: str
    reason: str
    actors: str
    """Who made it, if that is known and the reason does not say it in full."""
    delivered: dict[str, bool]
    """For each sink that was to get it, whether a delivery is on record."""


class Tested(NamedTuple):
    """How many of a finding's Errors were tested and found put right, and how many it has."""

    errors: int | None
    """None if the records at hand do not show it."""
    total: int


@dataclass
class ErrorGroup:
    """One finding with its Errors in the period, from `first` to `last`, and the decisions on it."""

    finding: Finding
    first: str
    last: str = ""
    count: int = 0
    """How many of the finding's Errors lie in the period."""
    errors: list[ListedError] = field(default_factory=list)
    """The first of them, as many as there is room for."""
    actors: dict[str, int] = field(default_factory=dict)
    """Who made the Errors of the period, as `count_actors` counts them."""
    reviewed_id: str = ""
    """The finding's id as a review names it. In an export, `Findings` may have had to make one up."""
    approval: Record | None = None
    rejections: deque[Record] = field(default_factory=lambda: deque(maxlen=MAX_REJECTIONS))
    rejected: int = 0
    passed_check: Record | None = None
    """The last drain's record that moved the finding to review."""

    @property
    def tested(self) -> Tested:
        """How much was tested. The records also count the Errors from before the first day at hand."""
        finding, record = self.finding, self.passed_check or self.approval or {}
        total = max(finding.count, record.get("count", 0))
        if "tested" in record:
            return Tested(min(record["tested"], total), total)
        # Version 0.1.0 did not record it, so it follows only from the Errors, their rule and the check.
        is_known = self.passed_check and total == finding.count and finding.violation != "other"
        return Tested(finding.tested if is_known or finding.tested == total else None, total)

    @property
    def outcome(self) -> str:
        if self.approval:
            if self.approval.get("accepted_risk"):
                return "accepted"
            return "resolved" if self.tested.errors == self.tested.total else "partly"
        return "review" if self.finding.status == "review" else "open"


class ErrorGroups:
    """Sorts Errors into groups, within fixed limits.

    `Findings` decides which finding an Error joins. It gets one record at a time, so that each step can be
    seen.
    """

    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self.alert_tests: deque[ListedError] = deque(maxlen=MAX_ALERT_TESTS)
        """The period's latest tests of the alert path. They join no finding."""
        self._open: dict[tuple[str, str], ErrorGroup] = {}
        self._signed_off: deque[ErrorGroup] = deque()
        self._dropped = 0
        self._dropped_errors: Counter[str] = Counter()
        self._listed: dict[str, ListedError] = {}
        self._max_per_group = MAX_ERRORS

    def all(self) -> list[ErrorGroup]:
        """The groups that are kept. Those that still need a person come first."""
        groups = [*self._open.values(), *self._signed_off]
        return sorted(groups, key=lambda group: (OUTCOMES.index(group.outcome), group.first))

    def errors_by_outcome(self) -> Counter[str]:
        counts = self._dropped_errors.copy()
        for group in self.all():
            counts[group.outcome] += group.count
        return counts

    def total(self) -> int:
        """How many groups there are, with those that were dropped for lack of room."""
        return len(self._open) + len(self._signed_off) + self._dropped

    def apply(self, record: Record, commit: Commit) -> None:
        """Apply a record to the findings, and note any decision or delivery. An Error of the period goes
        to `add_error`.
        """
        group = self._open.get((record["rule"], record["root"])) if "previous_status" in record else None
        self.findings.apply(Commit([record], commit.ts, commit.end, 0, False), 0, Position())
        if group and record["previous_status"] != "done":
            self._apply_review(group, record)
        elif record["verb"] == "WRITE" and "ids" in record and "error" not in record:
            tests = [test for test in self.alert_tests if test.id in record["ids"]]
            for error in [*filter(None, map(self._listed.get, record["ids"])), *tests]:
                error.delivered[record["target"].removeprefix(SINK_PREFIX)] = True

    def add_error(self, commit: Commit, at: int, sinks: list[str]) -> None:
        """Add the Error at index `at` of the commit, which lies in the period."""
        record, findings = commit.records[at], self.findings
        event = record["event"]
        self.apply(record, commit)
        rule, root = event["rule"], nearest(event["path"], findings.roots) or findings.log_folder
        finding = findings.open_for(rule, root)
        assert finding
        group = self._open.setdefault((rule, root), ErrorGroup(finding, commit.ts))
        group.count, group.last = group.count + 1, commit.ts
        count_actors(group.actors, event)
        if len(group.errors) == group.count - 1 < self._max_per_group:
            former = _former_sinks(commit) if rule == "coverage-reduced" else []
            error = _listed_error(commit, at, [*sinks, *former])
            group.errors.append(error)
            self._listed[error.id] = error
            self._make_room()

    def add_alert_test(self, commit: Commit, at: int, sinks: list[str]) -> None:
        self.alert_tests.append(_listed_error(commit, at, sinks))

    def _make_room(self) -> None:
        """Shorten the longest lists, so that a flood under one rule hides no other Error."""
        while len(self._listed) > MAX_ERRORS and self._max_per_group > 1:
            groups = self.all()
            self._max_per_group = max(1, max(len(group.errors) for group in groups) * 3 // 4)
            for group in groups:
                self._trim(group, self._max_per_group)

    def _trim(self, group: ErrorGroup, keep: int) -> None:
        for error in group.errors[keep:]:
            self._listed.pop(error.id, None)
        del group.errors[keep:]

    def _apply_review(self, group: ErrorGroup, record: Record) -> None:
        group.reviewed_id = record["finding"]
        if record["detail"] == "check" and record["status"] == "review":
            group.passed_check = record
        elif record["detail"] == "reject":
            group.rejections.append(record)
            group.rejected += 1
        elif record["detail"] == "approve":
            group.approval = record
            self._signed_off.append(self._open.pop((record["rule"], record["root"])))
        if len(self._signed_off) > MAX_SIGNED_OFF:
            oldest = self._signed_off.popleft()
            self._trim(oldest, 0)
            self._dropped_errors[oldest.outcome] += oldest.count
            self._dropped += 1


def _former_sinks(commit: Commit) -> list[str]:
    """The former sinks that the commit's config makes, unless a sink in force has the same destination."""
    made = (record.get("former_sinks", {}) for record in commit.notable.values() if record["verb"] == "RUN")
    return [name for sinks in made for name, successor in sinks.items() if successor is None]


def _listed_error(commit: Commit, at: int, sinks: list[str]) -> ListedError:
    record = commit.records[at]
    event = record["event"]
    path, before, reason = map(shortened, (event["path"], event.get("previous_path", ""), event["reason"]))
    about = (record["action_id"], commit.ts, ledger_line_of(commit, at), event["event"])
    actors = "" if (named := describe_actors(event)) in reason else shortened(named)
    return ListedError(*about, path, before, reason, actors, dict.fromkeys(sinks, False))


def shortened(text: str) -> str:
    """The text, without its middle if it is too long to show."""
    if len(text) <= MAX_CHARACTERS:
        return text
    cut = len(text) - 2 * _KEPT_AT_EACH_END
    return f"{text[:_KEPT_AT_EACH_END]}[… {cut:,} characters left out …]{text[-_KEPT_AT_EACH_END:]}"
