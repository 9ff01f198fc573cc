"""The period's Errors, each under the finding that it joined, and what became of that finding."""

from collections import Counter, deque
from dataclasses import dataclass, field

from compsuite.paths.tree import nearest
from compsuite.records.record import Commit, Position, Record
from compsuite.report.text import shortened
from compsuite.state.findings import Finding, Findings, place_of
from compsuite.state.sinks import SINK_PREFIX

MAX_ERRORS = 2000
MAX_SIGNED_OFF = 500
MAX_REJECTIONS = 5
OUTCOMES = ("open", "review", "accepted", "resolved")
_TEXTS = ("path", "previous_path", "reason")


@dataclass
class Error:
    id: str
    ts: str
    place: str
    event: str
    path: str
    previous_path: str
    reason: str
    delivered: dict[str, bool]
    """By each sink that it was owed to."""


@dataclass
class Case:
    finding: Finding
    first: str
    last: str = ""
    count: int = 0
    """Of its Errors in the period."""
    errors: list[Error] = field(default_factory=list)
    """The first of them."""
    named: str = ""
    """The finding's id according to an act on it. In an export, the board may have had to make one up."""
    approval: Record | None = None
    rejections: deque[Record] = field(default_factory=lambda: deque(maxlen=MAX_REJECTIONS))
    rejected: int = 0

    @property
    def outcome(self) -> str:
        if self.approval:
            return "accepted" if self.approval.get("accepted_risk") else "resolved"
        return "review" if self.finding.status == "review" else "open"


class Cases:
    """The board decides which Error joins which finding. It is given one record at a time, to see each."""

    def __init__(self, board: Findings) -> None:
        self.board = board
        self._open: dict[tuple[str, str], Case] = {}
        self._signed_off: deque[Case] = deque()
        self._dropped = 0
        self._dropped_errors: Counter[str] = Counter()
        self._listed: dict[str, Error] = {}
        self._share = MAX_ERRORS

    def all(self) -> list[Case]:
        """Those that still need a person come first."""
        cases = [*self._open.values(), *self._signed_off]
        return sorted(cases, key=lambda case: (OUTCOMES.index(case.outcome), case.first))

    def errors_by_outcome(self) -> Counter[str]:
        counts = self._dropped_errors.copy()
        for case in self.all():
            counts[case.outcome] += case.count
        return counts

    def total(self) -> int:
        return len(self._open) + len(self._signed_off) + self._dropped

    def follow(self, record: Record, commit: Commit) -> None:
        """Takes any record but an Error of the period."""
        case = self._open.get((record["rule"], record["root"])) if "previous_status" in record else None
        self.board.apply(Commit([record], commit.ts, commit.end, 0, False), 0, Position())
        if case and record["previous_status"] != "done":
            self._act(case, record)
        elif record["verb"] == "WRITE" and "ids" in record and "error" not in record:
            for error in filter(None, map(self._listed.get, record["ids"])):
                error.delivered[record["target"].removeprefix(SINK_PREFIX)] = True

    def count(self, commit: Commit, at: int, sinks: list[str]) -> None:
        """Takes an Error of the period."""
        record, board = commit.records[at], self.board
        event = record["event"]
        self.follow(record, commit)
        rule, root = event["rule"], nearest(event["path"], board.roots) or board.log_folder
        finding = board.open_for(rule, root)
        assert finding
        case = self._open.setdefault((rule, root), Case(finding, commit.ts))
        case.count, case.last = case.count + 1, commit.ts
        if len(case.errors) == case.count - 1 < self._share:
            path, before, reason = (shortened(event.get(key, "")) for key in _TEXTS)
            about = (record["action_id"], commit.ts, place_of(commit, at), event["event"])
            error = Error(*about, path, before, reason, dict.fromkeys(sinks, False))
            case.errors.append(error)
            self._listed[error.id] = error
            self._make_room()

    def _make_room(self) -> None:
        """The largest findings give way, so that a flood under one rule hides no other Error."""
        while len(self._listed) > MAX_ERRORS and self._share > 1:
            cases = self.all()
            self._share = max(1, max(len(case.errors) for case in cases) * 3 // 4)
            for case in cases:
                self._trim(case, self._share)

    def _trim(self, case: Case, keep: int) -> None:
        for error in case.errors[keep:]:
            self._listed.pop(error.id, None)
        del case.errors[keep:]

    def _act(self, case: Case, record: Record) -> None:
        case.named = record["finding"]
        if record["detail"] == "reject":
            case.rejections.append(record)
            case.rejected += 1
        elif record["detail"] == "approve":
            case.approval = record
            self._signed_off.append(self._open.pop((record["rule"], record["root"])))
        if len(self._signed_off) > MAX_SIGNED_OFF:
            oldest = self._signed_off.popleft()
            self._trim(oldest, 0)
            self._dropped_errors[oldest.outcome] += oldest.count
            self._dropped += 1
