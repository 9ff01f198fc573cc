"""The board: every open finding, the latest closed ones, and how far the standing audit has come."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from compsuite.paths.tree import nearest
from compsuite.records import layout
from compsuite.records.record import Commit, Position, Record
from compsuite.state.acceptance import Criterion, Violation, criteria_for, key_of, violation_of

MAX_CITATIONS = 20
MAX_CITED_CHARACTERS = 600
MAX_CRITERIA = 50
MAX_HISTORY = 20
# An older one lives on in its file and in the ledger.
MAX_CLOSED = 200
PRIORITIES = ("critical", "high", "medium", "low")
_UNKNOWN_RULE: Sequence[Any] = None, "other"
_AUDIT_FIELDS = ("number", "through", "verified_ts", "deferred")


def finding_id(ts: str, action_id: str) -> str:
    """From the record that opened it, so that no counter can go wrong when part of the ledger is missing."""
    return f"F-{ts[:10].replace('-', '')}-{action_id[:8]}"


def place_of(commit: Commit, at: int) -> str:
    """The `file:line` of a commit's record."""
    return f"{layout.ledger_name(commit.end.day)}:{commit.end.line - len(commit.records) + at}"


def describe_error(record: Record, ts: str) -> str:
    event = record["event"]
    return f"{ts} id={record['action_id']} {event['event']} {event['path']}: {event['reason']}"


@dataclass
class Finding:
    id: str
    rule: str
    root: str
    created: str
    after: Position
    """The position before the commit that opened it."""
    violation: Violation = "other"
    title: str = ""
    owner: str = ""
    priority: str = "high"
    confidence: str = "observed"
    status: str = "draft"
    updated: str = ""
    count: int = 0
    """Of its Errors; for an inferred one, of the audits that filed it."""
    unchecked: int = 0
    """How many of those gave no criterion."""
    citations: list[list[str]] = field(default_factory=list)
    """The first and the latest, each a `file:line` and what it says."""
    criteria: dict[str, Criterion] = field(default_factory=dict)
    has_more_criteria: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)
    tried: str = ""
    """When a drain last took it up."""
    revision: int = 0
    written: dict[str, Any] = field(default_factory=dict)
    """The `revision`, `sha256` and `place` of its file's last WRITE."""

    @property
    def is_written(self) -> bool:
        return self.written.get("revision") == self.revision

    def join(self, citations: list[list[str]], criteria: list[Criterion], ts: str) -> None:
        self.count += 1
        self.unchecked += not criteria
        self.citations += ([place, text[:MAX_CITED_CHARACTERS]] for place, text in citations)
        del self.citations[MAX_CITATIONS // 2 : -MAX_CITATIONS // 2]
        for wanted in criteria:
            if len(self.criteria) < MAX_CRITERIA:
                self.criteria.setdefault(key_of(wanted), wanted)
            elif key_of(wanted) not in self.criteria:
                self.has_more_criteria = True
        if self.status == "review":
            self.note(ts, {"act": "reopen", "who": "compsuite", "reason": "more evidence joined it"})
        if criteria or self.status == "review":
            self.status = "ready"
        self.updated, self.revision = ts, self.revision + 1

    def note(self, ts: str, act: dict[str, Any]) -> None:
        self.history = [*self.history, {"ts": ts} | act][-MAX_HISTORY:]
        self.updated, self.revision = ts, self.revision + 1


@dataclass
class Board:
    """It changes only with whole commits, since a citation needs its line's number."""

    open: dict[str, Finding] = field(default_factory=dict)
    """By rule and root."""
    closed: list[Finding] = field(default_factory=list)
    forgotten: int = 0
    paused: bool = False
    audit: dict[str, Any] = field(default_factory=dict)
    """The last audit's `number`, `through`, `verified_ts` and `deferred`."""
    audit_is_due: bool = False
    # From the config, as it was at each record. That of the state may be ahead by records not yet committed.
    roots: list[str] = field(default_factory=list)
    logs: str = ""
    owner: str = ""
    rules: dict[str, Sequence[Any]] = field(default_factory=dict)
    """Each Error rule's owner and objection."""

    def __iter__(self) -> Iterator[Finding]:
        yield from self.open.values()
        yield from self.closed

    def get(self, id: str) -> Finding | None:
        return next((finding for finding in self if finding.id == id), None)

    def open_for(self, rule: str, root: str) -> Finding | None:
        return self.open.get(f"{rule} {root}")

    def apply(self, commit: Commit, at: int, before: Position) -> None:
        """Apply the commit's record at that index. `before` is the position before the commit."""
        record = commit.records[at]
        verb = record["verb"]
        if verb == "CLASSIFY":
            if record["severity"] == "Error":
                self._apply_error(record, commit.ts, place_of(commit, at), before)
        elif verb == "WRITE" and record["detail"] == "finding" and "error" not in record:
            self._apply_write(record, place_of(commit, at))
        elif verb == "REVIEW":
            self._apply_review(record, commit.ts, before)
        elif verb == "REFLECT" and record["detail"] == "summary":
            self.audit_is_due = True
        elif verb == "RUN" and "config" in record:
            self._apply_config(record["config"])

    def _apply_config(self, config: dict[str, Any]) -> None:
        self.roots, self.logs = config["watch"]["roots"], config["logs"]["dir"]
        self.owner = config.get("findings", {}).get("owner", "")
        errors = (rule for rule in config["rules"] if rule["severity"] == "Error" or "owner" in rule)
        self.rules = {rule["name"]: [rule.get("owner"), violation_of(rule)] for rule in errors}

    def _apply_error(self, record: Record, ts: str, place: str, before: Position) -> None:
        event = record["event"]
        rule, root = event["rule"], nearest(event["path"], self.roots) or self.logs
        finding = self.open_for(rule, root)
        if finding is None:
            owner, violation = self.rules.get(rule, _UNKNOWN_RULE)
            finding = Finding(finding_id(ts, record["action_id"]), rule, root, ts, before, violation)
            finding.title, finding.owner = f"{rule} in {root}", owner or self.owner
            finding.priority = "critical" if event["event"] == "system" else "high"
            self._open(finding)
        finding.join([[place, describe_error(record, ts)]], criteria_for(event, finding.violation), ts)

    def _open(self, finding: Finding) -> Finding:
        """Returns the one that is open for its rule and root already, if there is one."""
        return self.open.setdefault(f"{finding.rule} {finding.root}", finding)

    def _apply_review(self, record: Record, ts: str, before: Position) -> None:
        act = record["detail"]
        if act in ("pause", "resume"):
            self.paused = act == "pause"
        elif act == "audit":
            self.audit |= {key: record[key] for key in _AUDIT_FIELDS if key in record}
            self.audit_is_due = False
        elif act == "file":
            finding = Finding(record["finding"], record["rule"], record["root"], ts, before)
            finding.owner, finding.priority, finding.confidence = self.owner, record["priority"], "inferred"
            finding = self._open(finding)
            finding.title = record["title"]
            finding.join(record["citations"], record["criteria"], ts)
        elif "finding" in record:
            # Not by its id: where the ledger lacks the Error that opened it, a later one gave it another.
            is_open = record["previous_status"] != "done"
            known = self.open_for(record["rule"], record["root"]) if is_open else self.get(record["finding"])
            if known:
                self._apply_act(known, record, ts)

    def _apply_act(self, finding: Finding, record: Record, ts: str) -> None:
        act = {"act": record["detail"], "who": record["who"], "reason": record["reason"]}
        if act["act"] in ("hand", "check"):
            finding.tried = ts
        if act["act"] == "mend":
            finding.written = {}
        # A drain on a timer would otherwise push every decision out of the history.
        is_repeated = any(act.items() <= earlier.items() for earlier in finding.history[-2:])
        if finding.status != record["status"] or not is_repeated:
            finding.note(ts, act)
        if act["act"] == "approve":
            self.closed.append(self.open.pop(f"{finding.rule} {finding.root}"))
        finding.status = record["status"]

    def _apply_write(self, record: Record, place: str) -> None:
        if finding := self.get(record["finding"]):
            finding.written = {"revision": record["revision"], "sha256": record["sha256"], "place": place}
        while len(self.closed) > MAX_CLOSED and self.closed[0].is_written:
            del self.closed[0]
            self.forgotten += 1
