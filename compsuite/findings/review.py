"""The acts on a finding: a person's decision, and a drain's steps."""

import copy
from functools import partial

from compsuite.control.callers import Caller
from compsuite.control.requests import (
    ClaimedRead,
    Decision,
    DrainCheck,
    DrainHand,
    DrainSwitch,
    Handler,
    Reply,
    checked_reason,
)
from compsuite.errors import UsageError
from compsuite.findings.criteria import Tester
from compsuite.findings.files import FindingFiles
from compsuite.findings.ledger import LedgerView
from compsuite.findings.page import front_matter
from compsuite.jobs import SubprocessJob
from compsuite.records import layout
from compsuite.records.record import Record, new_record
from compsuite.services import Service, ServiceContext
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


def tester_for(context: ServiceContext, seconds: float) -> Tester:
    """Call it only with an empty journal, when the state is that of the last commit."""
    state = context.state
    ledger = LedgerView(context.folder.path, context.trusted_keys, state.position)
    backlogs = {name: sink.backlog for name, sink in state.sinks.queues.items()}
    return Tester(ledger, state.findings.roots, copy.deepcopy(state.coverage), backlogs, seconds)


def _what_holds(finding: Finding) -> str:
    """Whoever approves it must not take it that all of it was tested."""
    if not finding.unchecked:
        return "its criteria hold"
    return f"its criteria hold, but no program can test {finding.unchecked} of its {finding.count} Errors"


class ReviewService(Service):
    """The findings know only committed Errors. So each act first waits for the commit of all that is waiting,
    and cannot overtake an Error."""

    def __init__(self, context: ServiceContext, files: FindingFiles) -> None:
        super().__init__(context)
        self._files = files
        self._findings = context.state.findings

    def handlers(self) -> dict[str, Handler]:
        return {
            "approve": partial(self._decide, "approve", "done"),
            "reject": partial(self._decide, "reject", "ready"),
            "drain switch": self._pause_or_resume,
            "drain hand": self._hand_to_worker,
            "drain check": self._check_criteria,
        }

    async def _decide(self, act: str, status: str, caller: Caller, request: Decision) -> Reply:
        id, reason, seen = request.id, request.reason, request.seen
        await self.context.wait_for_commit()
        finding = self._findings.get(id)
        if finding is None:
            raise UsageError(f"there is no open finding {id:.100}. `compsuite findings` lists them.")
        if finding.status == "done":
            raise UsageError(f"{id} is done already, and stays so. A new Error opens a new finding.")
        if seen not in (None, finding.count):
            raise UsageError(f"{id} has a count of {finding.count}, not {seen}. Look at it again first.")
        checked_reason(reason, MAX_REASON_CHARACTERS)
        record = act_record(act, finding, caller, status, reason)
        if act == "approve":
            record["accepted_risk"] = finding.status != "review"
        await self._record_act(record)
        return record

    async def _pause_or_resume(self, caller: Caller, request: DrainSwitch) -> Reply:
        self.context.record(new_record("REVIEW", None, request.act) | caller.fields())
        return {}

    async def _hand_to_worker(self, caller: Caller, request: DrainHand) -> Reply:
        """Record that a worker is about to start. The reply says where in the ledger to look for a pause."""
        self.context.record_reads(_claimed(request.reads, caller))
        await self.context.wait_for_commit()
        if not (finding := self._if_ready(request.id)):
            return {}
        await self._record_act(act_record("hand", finding, caller, "ready", f"handed to {request.program}"))
        return {"finding": front_matter(finding), "after": list(self.context.state.position)}

    async def _check_criteria(self, caller: Caller, request: DrainCheck) -> Reply:
        """Test each finding in turn while there is time, and move those whose criteria hold to review."""
        clock, results = self.context.clock, []
        deadline = clock() + request.seconds
        self.context.record_reads(_claimed(request.reads, caller))
        await self.context.wait_for_commit()
        for id in request.ids:
            if (finding := self._if_ready(id)) and clock() < deadline:
                problem = await self._test(finding, deadline - clock())
                if self._if_ready(id):
                    status, reason = ("ready", problem) if problem else ("review", _what_holds(finding))
                    record = act_record("check", finding, caller, status, request.remark + reason)
                    await self._record_act(record)
                    results.append({"id": id, "status": status, "reason": record["reason"]})
        return {"results": results, "paused": self._findings.paused}

    async def _test(self, finding: Finding, seconds: float) -> str | None:
        """Test a finding's criteria in another process. Returns why they do not hold, if they do not."""
        context, count = self.context, finding.count
        job = SubprocessJob(tester_for(context, seconds).test_finding, copy.deepcopy(finding))
        has_ended = await job.wait(context.clock, seconds + GRACE_SECONDS, lambda: self._findings.paused)
        error = job.error if has_ended else "the time was up"
        problem, reads = job.result or (f"it could not be tested: {error}", [])
        context.record(*reads)
        await context.wait_for_commit()
        return problem or (None if finding.count == count else "more evidence joined it during the test")

    async def _record_act(self, record: Record) -> None:
        self.context.record(record)
        await self._files.write_all()

    def _if_ready(self, id: str) -> Finding | None:
        """Return the finding, if a drain may take it up now."""
        finding = self._findings.get(id)
        return finding if finding and finding.status == "ready" and not self._findings.paused else None
