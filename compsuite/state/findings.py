"""The state of the findings: all open ones, the latest closed ones, and the progress of the standing audit.

A finding collects the Errors of one rule in one root, and stays open until a person closes it. The standing
audit can open findings too, and a test of the alert path opens none. docs/findings.md describes their
statuses.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from compsuite.paths.roots import Roots
from compsuite.paths.tree import nearest
from compsuite.records import layout
from compsuite.records.actors import count_actors
from compsuite.records.events import is_alert_test
from compsuite.records.fields import Record, pick
from compsuite.records.record import Commit, Position
from compsuite.state.acceptance import (
    Criterion,
    Violation,
    add_criterion,
    criteria_of_error,
    lacks_attributes,
    subject_key,
    violation_of,
)

MAX_CITATIONS = 20
MAX_CITED_CHARACTERS = 600
MAX_CRITERIA = 50
MAX_HISTORY = 20
# Closed findings beyond this many are dropped from the state. They remain in their files and in the ledger.
MAX_CLOSED = 200
PRIORITIES = ("critical", "high", "medium", "low")
OPEN_STATUSES = ("ready", "review", "draft")
_UNKNOWN_RULE: Sequence[Any] = None, "other"
_AUDIT_FIELDS = ("number", "through", "verified_ts", "deferred")


def finding_id(ts: str, action_id: str) -> str:
    """Make a finding's id from the time and the id of the record that opened it.

    A counter would give other ids when a part of the ledger is missing.
    """
    return f"F-{ts[:10].replace('-', '')}-{action_id[:8]}"


def ledger_line_of(commit: Commit, at: int) -> str:
    """Return the place in the ledger, as `file:line`, of the commit's record at index `at`."""
    return f"{layout.ledger_name(commit.end.day)}:{commit.end.line - len(commit.records) + at}"


def describe_error(record: Record, ts: str) -> str:
    """Describe an Error's CLASSIFY record in one line, as a finding cites it."""
    event = record["event"]
    return f"{ts} id={record['action_id']} {event['event']} {event['path']}: {event['reason']}"


@dataclass
class Finding:
    """One problem to be put right, with its evidence, its acceptance criteria and its history."""

    id: str
    rule: str
    root: str
    created: str
    after: Position
    """The ledger position just before the commit that opened the finding."""
    violation: Violation = "other"
    title: str = ""
    owner: str = ""
    priority: str = "high"
    confidence: str = "observed"
    """`observed` if an Error opened the finding, or `inferred` if the standing audit did."""
    status: str = "draft"
    updated: str = ""
    count: int = 0
    """The number of its Errors, or for an inferred finding the number of audits that filed it."""
    unchecked: int = 0
    """How many of those a program cannot test in full."""
    tested: int = 0
    """How many were tested and found put right. It is 0 unless it is in review, or was approved there."""
    citations: list[list[str]] = field(default_factory=list)
    """The first and the latest pieces of evidence. Each is a ledger place (`file:line`) and what it says."""
    actors: dict[str, int] = field(default_factory=dict)
    """Who made its Errors, as `count_actors` counts them."""
    criteria: dict[str, Criterion] = field(default_factory=dict)
    """The first MAX_CRITERIA criteria, by `subject_key`."""
    has_more_criteria: bool = False
    needs_lookup: bool = False
    """Whether an earlier mode or owner is missing from `criteria`, and must be looked up in the ledger."""
    history: list[dict[str, Any]] = field(default_factory=list)
    """The latest actions on the finding, each with `ts`, `act`, `who` and `reason`."""
    last_tried: str = ""
    """When a drain last checked the finding, or handed it to a worker."""
    revision: int = 0
    """A number that grows with each change that the finding's file must show."""
    last_write: dict[str, Any] = field(default_factory=dict)
    """The `revision`, `sha256` and ledger `place` of the last WRITE of its file. It is empty if there is
    none."""

    @property
    def is_written(self) -> bool:
        """Whether the finding's file is up to date."""
        return self.last_write.get("revision") == self.revision

    @property
    def is_alert_test(self) -> bool:
        """Whether version 0.1.0 opened it for a `test-alert`. A finding about files is always `high`."""
        return self.rule == "test-alert" and self.priority != "high"

    @property
    def sort_key(self) -> tuple[bool, int, str]:
        """The order of findings in a list: the open ones first, then by priority and by age."""
        return self.status == "done", PRIORITIES.index(self.priority), self.created

    def add_evidence(
        self, citations: list[list[str]], criteria: list[Criterion], is_testable: bool, ts: str
    ) -> None:
        """Add one Error, or one audit's result. A finding that was in review goes back to `ready`."""
        self.count += 1
        self.unchecked += not is_testable
        self.tested = 0
        self.citations += ([place, text[:MAX_CITED_CHARACTERS]] for place, text in citations)
        del self.citations[MAX_CITATIONS // 2 : -MAX_CITATIONS // 2]
        for criterion in criteria:
            self.needs_lookup |= lacks_attributes(criterion)
            if len(self.criteria) < MAX_CRITERIA or subject_key(criterion) in self.criteria:
                add_criterion(self.criteria, criterion)
            else:
                self.has_more_criteria = True
        if self.status == "review":
            self.add_history(ts, {"act": "reopen", "who": "compsuite", "reason": "more evidence joined it"})
        if criteria or self.status == "review":
            self.status = "ready"
        self.updated, self.revision = ts, self.revision + 1

    def add_history(self, ts: str, action: dict[str, Any]) -> None:
        """Add an action to the history, and mark the finding's file as outdated."""
        self.history = [*self.history, {"ts": ts} | action][-MAX_HISTORY:]
        self.updated, self.revision = ts, self.revision + 1


@dataclass
class Findings:
    """All findings that are remembered. Iterating gives the open ones, and then the closed ones.

    Only committed records are applied here, since a citation needs the number of its ledger line.
    """

    open: dict[str, Finding] = field(default_factory=dict)
    """The open findings, by the key "RULE ROOT"."""
    closed: list[Finding] = field(default_factory=list)
    forgotten: int = 0
    """How many closed findings have been dropped from `closed`."""
    paused: bool = False
    """Whether `drain --pause` is in force."""
    last_audit: dict[str, Any] = field(default_factory=dict)
    """The `number`, `through`, `verified_ts` and `deferred` fields of the last standing audit's record."""
    audit_is_due: bool = False
    # The rest is copied from the last committed config. `State.config` may hold one not yet committed.
    roots: list[str] = field(default_factory=list)
    log_folder: str = ""
    owner: str = ""
    rules: dict[str, Sequence[Any]] = field(default_factory=dict)
    """The owner and the `Violation` of each rule that has the severity Error, or an owner."""

    def __iter__(self) -> Iterator[Finding]:
        yield from self.open.values()
        yield from self.closed

    def get(self, id: str) -> Finding | None:
        return next((finding for finding in self if finding.id == id), None)

    def open_by_status(self) -> dict[str, int]:
        """Return how many open findings have each of the OPEN_STATUSES."""
        statuses = [finding.status for finding in self.open.values()]
        return {status: statuses.count(status) for status in OPEN_STATUSES}

    def open_for(self, rule: str, root: str) -> Finding | None:
        """Return the open finding for this rule and root, if there is one."""
        return self.open.get(f"{rule} {root}")

    def apply(self, commit: Commit, at: int, before: Position) -> None:
        """Apply the commit's record at index `at`. `before` is the ledger position before the commit."""
        record = commit.records[at]
        verb = record["verb"]
        if verb == "CLASSIFY":
            if record["severity"] == "Error" and not is_alert_test(record["event"]):
                self._apply_error(record, commit.ts, ledger_line_of(commit, at), before)
        elif verb == "WRITE" and record["detail"] == "finding" and "error" not in record:
            self._apply_write(record, ledger_line_of(commit, at))
        elif verb == "REVIEW":
            self._apply_review(record, commit.ts, before)
        elif verb == "REFLECT" and record["detail"] == "summary":
            self.audit_is_due = True
        if verb in ("RUN", "REFLECT") and "config" in record:
            self._apply_config(record["config"])

    def _apply_config(self, config: dict[str, Any]) -> None:
        self.roots, self.log_folder = Roots.of(config).top_folders, config["logs"]["dir"]
        self.owner = config.get("findings", {}).get("owner", "")
        errors = (rule for rule in config["rules"] if rule["severity"] == "Error" or "owner" in rule)
        self.rules = {rule["name"]: [rule.get("owner"), violation_of(rule)] for rule in errors}

    def _apply_error(self, record: Record, ts: str, place: str, before: Position) -> None:
        """Add an Error to the open finding for its rule and root, and open one first if there is none."""
        event = record["event"]
        rule, root = event["rule"], nearest(event["path"], self.roots) or self.log_folder
        finding = self.open_for(rule, root)
        if finding is None:
            owner, violation = self.rules.get(rule, _UNKNOWN_RULE)
            finding = Finding(finding_id(ts, record["action_id"]), rule, root, ts, before, violation)
            finding.title, finding.owner = f"{rule} in {root}", owner or self.owner
            finding.priority = "critical" if event["event"] == "system" else "high"
            self._open(finding)
        criteria, is_testable = criteria_of_error(record, finding.violation)
        count_actors(finding.actors, event)
        finding.add_evidence([[place, describe_error(record, ts)]], criteria, is_testable, ts)

    def _open(self, finding: Finding) -> Finding:
        """Open the finding and return it. If one is already open for its rule and root, return that one."""
        return self.open.setdefault(f"{finding.rule} {finding.root}", finding)

    def _apply_review(self, record: Record, ts: str, before: Position) -> None:
        action = record["detail"]
        if action in ("pause", "resume"):
            self.paused = action == "pause"
        elif action == "audit":
            self.last_audit |= pick(record, _AUDIT_FIELDS)
            self.audit_is_due = False
        elif action == "file":
            finding = Finding(record["finding"], record["rule"], record["root"], ts, before)
            finding.owner, finding.priority, finding.confidence = self.owner, record["priority"], "inferred"
            finding = self._open(finding)
            finding.title = record["title"]
            finding.add_evidence(record["citations"], record["criteria"], bool(record["criteria"]), ts)
        elif "finding" in record:
            # An open finding is looked up by rule and root. If the ledger lacks the Error that opened it,
            # a later Error has given it another id than the record has.
            is_open = record["previous_status"] != "done"
            known = self.open_for(record["rule"], record["root"]) if is_open else self.get(record["finding"])
            if known:
                self._apply_action(known, record, ts)

    def _apply_action(self, finding: Finding, record: Record, ts: str) -> None:
        """Apply an action on one finding.

        A person can `approve` or `reject` it. A drain can `hand` it to a worker, and `check` its criteria.
        The standing audit records `mend` to have its missing file written again.
        """
        action = {"act": record["detail"], "who": record["who"], "reason": record["reason"]}
        if action["act"] in ("hand", "check"):
            finding.last_tried = ts
        if action["act"] == "mend":
            finding.last_write = {}
        # Repeats are left out, or a drain on a timer would push every decision out of the history.
        is_repeated = any(action.items() <= earlier.items() for earlier in finding.history[-2:])
        if finding.status != record["status"] or not is_repeated:
            finding.add_history(ts, action)
        if action["act"] == "check" and record["status"] == "review":
            # A drain may test more than the events alone allow. Version 0.1.0 did not record how much.
            if "tested" in record:
                finding.unchecked = min(finding.count, max(0, record["count"] - record["tested"]))
            finding.tested = finding.count - finding.unchecked
        elif record["status"] == "ready":
            finding.tested = 0
        if action["act"] == "approve":
            self.closed.append(self.open.pop(f"{finding.rule} {finding.root}"))
        finding.status = record["status"]

    def _apply_write(self, record: Record, place: str) -> None:
        """Note that a finding's file was written, and drop the oldest closed findings if there are too
        many."""
        if finding := self.get(record["finding"]):
            finding.last_write = {"revision": record["revision"], "sha256": record["sha256"], "place": place}
        while len(self.closed) > MAX_CLOSED and self.closed[0].is_written:
            del self.closed[0]
            self.forgotten += 1
