"""The acts on a finding: a person's decision, and a drain's steps."""

import copy
from collections.abc import Generator, Iterator
from typing import Any

from compsuite.control.callers import Caller
from compsuite.control.requests import ClaimedRead, Decision, DrainCheck, DrainHand, DrainSwitch
from compsuite.errors import CannotWork, UsageError
from compsuite.findings.criteria import Tester
from compsuite.findings.files import FindingFiles
from compsuite.findings.ledger import LedgerView
from compsuite.findings.page import front_matter
from compsuite.jobs import SubprocessJob
from compsuite.journal.writer import Writer
from compsuite.records import layout
from compsuite.records.record import Record, new_record
from compsuite.services import Handler, Pending, Reply, Service
from compsuite.state.findings import Finding

MAX_REASON_CHARACTERS = 2000
# A test that has run out of time gets this long to hand back its READ records. A dead mount never does.
GRACE_SECONDS = 2


def act_record(act: str, finding: Finding, caller: Caller, status: str, reason: str) -> Record:
    about = {"finding": finding.id, "rule": finding.rule, "root": finding.root, "count": finding.count}
    change = {"previous_status": finding.status, "status": status, "reason": reason[:MAX_REASON_CHARACTERS]}
    return new_record("REVIEW", layout.finding_name(finding.id), act) | about | change | caller.fields()


def _claimed(reads: list[ClaimedRead], caller: Caller) -> list[Record]:
    """READ records for what a command says it has read. The run saw none of it, so each names the caller."""
    return [
        new_record("READ", read.target, read.detail, None, read.sha256, read.bytes)
        | ({} if read.error is None else {"error": read.error})
        | ({"keyed": True} if read.keyed else {})
        | {"claimed_by": {"user": caller.user, "uid": caller.uid}}
        for read in reads
    ]


def tester_for(writer: Writer, seconds: float) -> Tester:
    """Call it only with an empty journal, when the state is that of the last commit."""
    state = writer.state
    ledger = LedgerView(writer.folder.path, writer.inspector.trusted, state.position)
    backlogs = {name: sink.backlog for name, sink in state.sinks.queues.items()}
    return Tester(ledger, state.findings.roots, copy.deepcopy(state.coverage), backlogs, seconds)


def _what_holds(finding: Finding) -> str:
    """Whoever approves it must not take it that all of it was tested."""
    if not finding.unchecked:
        return "its criteria hold"
    return f"its criteria hold, but no program can test {finding.unchecked} of its {finding.count} Errors"


class ReviewService(Service):
    def __init__(self, writer: Writer, pages: FindingFiles) -> None:
        super().__init__(writer)
        self._pages = pages
        self._board = writer.state.findings
        self._jobs: list[SubprocessJob[Any]] = []

    def handlers(self) -> dict[str, Handler]:
        return {
            "approve": self._approve,
            "reject": self._reject,
            "drain switch": self._switch,
            "drain hand": self._hand,
            "drain check": self._check,
        }

    def close(self) -> None:
        for job in self._jobs:
            job.kill()

    def _catch_up(self, reads: list[Record] | None = None) -> None:
        """The board knows only committed Errors, and an act must not overtake one."""
        for read in reads or ():
            self.writer.journal.add(read)
        if not self.writer.flush():
            raise CannotWork(f"{self.writer.outage.cause}. Make the log folder writable, and try again.")

    def _record(self, record: Record) -> None:
        self.writer.journal.add(record)
        self._pages.write()

    def _approve(self, caller: Caller, request: Decision) -> Reply:
        return self._decide("approve", "done", caller, request)

    def _reject(self, caller: Caller, request: Decision) -> Reply:
        return self._decide("reject", "ready", caller, request)

    def _decide(self, act: str, status: str, caller: Caller, request: Decision) -> Reply:
        id, reason, seen = request.id, request.reason, request.seen
        self._catch_up()
        finding = self._board.get(id)
        if finding is None:
            raise UsageError(f"there is no open finding {id:.100}. `compsuite findings` lists them.")
        if finding.status == "done":
            raise UsageError(f"{id} is done already, and stays so. A new Error opens a new finding.")
        if seen not in (None, finding.count):
            raise UsageError(f"{id} has a count of {finding.count}, not {seen}. Look at it again first.")
        if not reason.strip() or len(reason) > MAX_REASON_CHARACTERS:
            raise UsageError(f"--reason must say why, in at most {MAX_REASON_CHARACTERS} characters.")
        record = act_record(act, finding, caller, status, reason)
        if act == "approve":
            record["accepted_risk"] = finding.status != "review"
        self._record(record)
        return record

    def _switch(self, caller: Caller, request: DrainSwitch) -> Reply:
        self.writer.journal.add(new_record("REVIEW", None, request.act) | caller.fields())
        return {}

    def _ready(self, id: str) -> Finding | None:
        finding = self._board.get(id)
        return finding if finding and finding.status == "ready" and not self._board.paused else None

    def _hand(self, caller: Caller, request: DrainHand) -> Reply:
        """Recorded before the worker starts. The reply says where to look for a pause from then on."""
        self._catch_up(self.writer.with_keyed_hashes(_claimed(request.reads, caller)))
        if not (finding := self._ready(request.id)):
            return {}
        self._record(act_record("hand", finding, caller, "ready", f"handed to {request.program}"))
        return {"finding": front_matter(finding), "after": list(self.writer.state.position)}

    def _check(self, caller: Caller, request: DrainCheck) -> Pending:
        return self._check_each(caller, request).__next__

    def _check_each(self, caller: Caller, request: DrainCheck) -> Iterator[Reply | None]:
        deadline, remark, results = self.writer.clock() + request.seconds, request.remark, []
        self._catch_up(self.writer.with_keyed_hashes(_claimed(request.reads, caller)))
        for id in request.ids:
            if (finding := self._ready(id)) and self.writer.clock() < deadline:
                problem = yield from self._test(finding, deadline)
                if self._ready(id):
                    status, reason = ("ready", problem) if problem else ("review", _what_holds(finding))
                    self._record(record := act_record("check", finding, caller, status, remark + reason))
                    results.append({"id": id, "status": status, "reason": record["reason"]})
                    self._catch_up()
        yield {"results": results, "paused": self._board.paused}

    def _test(self, finding: Finding, deadline: float) -> Generator[None, None, str | None]:
        clock, count = self.writer.clock, finding.count
        job = SubprocessJob(tester_for(self.writer, deadline - clock()).test_finding, copy.deepcopy(finding))
        self._jobs.append(job)
        while not job.is_done and clock() < deadline + GRACE_SECONDS and not self._board.paused:
            yield None
        self._jobs.remove(job)
        error = job.error if job.is_done else "the time was up"
        job.kill()
        problem, reads = job.result or (f"it could not be tested: {error}", [])
        self._catch_up(reads)
        return problem or (None if finding.count == count else "more evidence joined it during the test")
