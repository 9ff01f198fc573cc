"""The service that records actions on findings: a person's decisions, and the steps of a drain."""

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
from compsuite.findings.criteria import CheckResult, CriteriaChecker
from compsuite.findings.files import FindingFiles
from compsuite.findings.ids import find
from compsuite.findings.ledger import LedgerView
from compsuite.findings.page import describe_tested, front_matter
from compsuite.jobs import SubprocessJob
from compsuite.records import layout
from compsuite.records.fields import Record, pick
from compsuite.records.record import new_record
from compsuite.services import Service, ServiceContext
from compsuite.state.findings import Finding

MAX_REASON_CHARACTERS = 2000
# A check that has run out of time gets this much longer to return its READ records. Then it is killed, since
# it may be stuck on a dead mount.
GRACE_SECONDS = 2


def action_record(act: str, finding: Finding, caller: Caller, status: str, reason: str) -> Record:
    """Make the REVIEW record of an action that leaves the finding in this `status`."""
    about: Record = {
        "finding": finding.id,
        "rule": finding.rule,
        "root": finding.root,
        "count": finding.count,
    }
    change: Record = {
        "previous_status": finding.status,
        "status": status,
        "reason": reason[:MAX_REASON_CHARACTERS],
    }
    return new_record("REVIEW", layout.finding_name(finding.id), act) | about | change | caller.fields()


def _claimed_read_records(reads: list[ClaimedRead], caller: Caller) -> list[Record]:
    """Make READ records for the files that a command says it has read.

    The daemon did not see those reads, so each record names the caller that claims it.
    """
    return [
        new_record("READ", read.target, read.detail, None, read.sha256, read.bytes)
        | ({} if read.error is None else {"error": read.error})
        | ({"keyed": True} if read.keyed else {})
        | {"claimed_by": {"user": caller.user, "uid": caller.uid}}
        for read in reads
    ]


def new_checker(context: ServiceContext, seconds: float) -> CriteriaChecker:
    """Make a checker from the current state. Call it only when all records are committed."""
    ledger = LedgerView(context.folder.path, context.trusted_keys, context.state.position)
    return CriteriaChecker.of(context.state, ledger, seconds)


class ReviewService(Service):
    """Answers `approve`, `reject` and the requests of `drain`.

    A finding includes only committed Errors. So each action first waits until all records are committed, and
    thus cannot overtake an Error that came before it.
    """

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
        """Record an `approve` or a `reject`, which gives the findings this `status`: all of them, or none."""
        await self.context.wait_for_commit()
        findings = {it.id: it for it in (find(self._findings, typed) for typed in request.ids)}
        if request.seen is not None and len(findings) > 1:
            raise UsageError("--seen is the count of one finding; give one id with it.")
        for id, finding in findings.items():
            if finding.status == "done":
                raise UsageError(f"{id} is done already, and stays so. A new Error opens a new finding.")
            if request.seen not in (None, finding.count):
                raise UsageError(
                    f"{id} has a count of {finding.count}, not {request.seen}. Look at it again first."
                )
        checked_reason(request.reason, MAX_REASON_CHARACTERS)
        decisions = []
        for finding in findings.values():
            record = action_record(act, finding, caller, status, request.reason)
            if act == "approve":
                record |= {"accepted_risk": finding.status != "review", "tested": finding.tested}
            self.context.record(record)
            decisions.append(pick(record, ("finding", "who", "count", "accepted_risk", "tested")))
        await self._files.write_all()
        return {"decisions": decisions}

    async def rewrite_files(self, caller: Caller, names: list[str]) -> None:
        """Write the findings that have these file names again, as a repair does for damaged ones."""
        for finding in [it for it in self.context.state.findings if layout.finding_name(it.id) in names]:
            reason = "its file was damaged, and is written anew"
            self.context.record(action_record("mend", finding, caller, finding.status, reason))
        await self._files.write_all()

    async def _pause_or_resume(self, caller: Caller, request: DrainSwitch) -> Reply:
        self.context.record(new_record("REVIEW", None, request.act) | caller.fields())
        return {}

    async def _hand_to_worker(self, caller: Caller, request: DrainHand) -> Reply:
        """Record that a worker is about to start. The reply says where in the ledger to look for a pause."""
        self.context.record_reads(_claimed_read_records(request.reads, caller))
        await self.context.wait_for_commit()
        if not (finding := self._ready_finding(request.id)):
            return {}
        await self._record_action(
            action_record("hand", finding, caller, "ready", f"handed to {request.program}")
        )
        return {"finding": front_matter(finding), "after": list(self.context.state.position)}

    async def _check_criteria(self, caller: Caller, request: DrainCheck) -> Reply:
        """Check each finding in turn while there is time, and move those whose criteria hold to review."""
        clock, results = self.context.clock, []
        deadline = clock() + request.seconds
        self.context.record_reads(_claimed_read_records(request.reads, caller))
        await self.context.wait_for_commit()
        for id in request.ids:
            if (finding := self._ready_finding(id)) and clock() < deadline:
                problem, tested, _ = await self._check_finding(finding, deadline - clock())
                if self._ready_finding(id):
                    status = "ready" if problem else "review"
                    reason = problem or f"its checks passed: {describe_tested(tested, finding)}"
                    record = action_record("check", finding, caller, status, request.remark + reason)
                    await self._record_action(record if problem else record | {"tested": tested})
                    results.append({"id": id, "status": status, "reason": record["reason"]})
        return {"results": results, "paused": self._findings.paused}

    async def _check_finding(self, finding: Finding, seconds: float) -> CheckResult:
        """Check a finding's criteria in a subprocess."""
        context, count = self.context, finding.count
        job = SubprocessJob(new_checker(context, seconds).check_finding, copy.deepcopy(finding))
        has_ended = await job.wait(context.clock, seconds + GRACE_SECONDS, lambda: self._findings.paused)
        error = job.error if has_ended else "the time was up"
        result = job.result or CheckResult(f"it could not be tested: {error}", 0, [])
        context.record(*result.reads)
        await context.wait_for_commit()
        if finding.count != count and not result.problem:
            return result._replace(problem="another Error joined it during the test")
        return result

    async def _record_action(self, record: Record) -> None:
        """Record an action, and wait until the finding's file shows it."""
        self.context.record(record)
        await self._files.write_all()

    def _ready_finding(self, id: str) -> Finding | None:
        """Return the finding if it is `ready` and draining is not paused."""
        finding = self._findings.get(id)
        return finding if finding and finding.status == "ready" and not self._findings.paused else None
