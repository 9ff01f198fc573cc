"""The service that runs the standing audit and records its results.

The audit only advises: it writes a report and may open findings, but it raises no event.
"""

import copy
import errno
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from compsuite.control.callers import Caller, this_process
from compsuite.control.requests import Handler, Reply, RunAudit
from compsuite.errors import describe
from compsuite.findings.files import FindingFiles
from compsuite.findings.review import action_record, new_checker
from compsuite.jobs import SubprocessJob
from compsuite.records import layout
from compsuite.records.fields import Record
from compsuite.records.record import new_record
from compsuite.records.text import as_text
from compsuite.records.times import now
from compsuite.services import Service, ServiceContext
from compsuite.state.findings import MAX_CITATIONS, finding_id
from compsuite.tasks import Task, wait_until

if TYPE_CHECKING:
    from compsuite.findings.audit import AuditResult
    from compsuite.findings.failures import LoggedFailure
    from compsuite.findings.triage import TriageResult

AUDIT_SECONDS = 3600
# For a defect's cause, the rule whose open finding is already about the same problem.
_EQUIVALENT_RULES = {"verify-failed": "ledger-damaged", "self-check-failed": "log-altered"}


class AuditService(Service):
    """Runs one audit at a time: by itself after each daily summary, and on request."""

    def __init__(self, context: ServiceContext, files: FindingFiles) -> None:
        super().__init__(context)
        self._files = files
        self._findings = context.state.findings
        self._job: SubprocessJob[AuditResult] | None = None
        self._daily: Task[Reply] | None = None

    def handlers(self) -> dict[str, Handler]:
        return {"audit": self._audit}

    def step(self, ready: bool) -> None:
        if self._daily is None and ready and self.context.state.awaits_audit and self._job is None:
            self._daily = Task(self._audit(this_process(), RunAudit()))
        if self._daily is not None and self._daily.step():
            reply, self._daily = self._daily.result, None
            self.context.display.note("audited", file=reply["file"], problem=reply["problem"])

    def close(self) -> None:
        if self._job is not None:
            self._job.kill()

    async def _audit(self, caller: Caller, request: RunAudit) -> Reply:
        """Run one audit, and record its report and its findings. A failure is returned as `problem`."""
        context, limits = self.context, self.context.config.audit
        await wait_until(lambda: self._job is None and context.is_committed)
        number, head, ts = self._findings.last_audit.get("number", 0) + 1, context.state.position, now()
        name, text, problem = layout.audit_report_name(number, ts), "", None
        record: Record = {"number": number}
        try:
            self._job = job = self._start_job(
                limits.max_groups if request.max_groups is None else request.max_groups,
                limits.max_queries if request.max_queries is None else request.max_queries,
            )
            has_ended = await job.wait(context.clock, AUDIT_SECONDS)
            await context.wait_for_commit()
            if (outcome := job.result) is None:
                raise OSError(job.error if has_ended else f"it was stopped after {AUDIT_SECONDS} seconds")
            text = self._apply_results(caller, number, head.commit, outcome)
            name = layout.audit_report_name(number, now())
            context.record(context.stage_file(name, "advice", [text.encode()]))
            # The next audit starts from here only if this one's report was written.
            record |= {
                "through": head._asdict(),
                "deferred": [group.as_deferred() for group in outcome.deferred],
            }
            if not any(group.cause.startswith("verify-") for group in outcome.deferred):
                record["verified_ts"] = ts
        except OSError as error:
            problem = as_text(describe(error))
            context.record(new_record("WRITE", name, "advice") | {"error": problem})
        finally:
            # This must also happen when the request is cancelled, or no later audit could start.
            self._job = None
        context.record(new_record("REVIEW", name, "audit") | record | caller.fields())
        await self._files.write_all()
        return {"file": None if problem else name, "problem": problem, "report": text}

    def _start_job(self, max_groups: int, max_queries: int) -> "SubprocessJob[AuditResult]":
        from compsuite.findings.audit import StandingAudit
        from compsuite.findings.triage import Triage

        context, seal = self.context, self.context.config.seal
        triage = Triage(new_checker(context, 0), set(context.state.index.unreadable), max_queries)
        keys, last = [*seal.previous_keys, seal.public_key], copy.deepcopy(self._findings.last_audit)
        return SubprocessJob(
            StandingAudit(triage, last, keys, list(self._finding_file_failures()), max_groups).run
        )

    def _finding_file_failures(self) -> Iterator["LoggedFailure"]:
        """Yield a failure for each finding's file that is missing or was edited.

        This runs on the loop's thread. The subprocess could read a file just after it was rewritten, and take
        that for an edit.
        """
        from compsuite.findings.failures import LoggedFailure

        for finding in self._findings:
            if finding.last_write and (other := self._files.read_if_altered(finding)):
                is_missing = other[1].errno == errno.ENOENT
                cause, what = (
                    ("page-missing", "missing") if is_missing else ("page-altered", "not as written")
                )
                text = f"{layout.finding_name(finding.id)} is {what}"
                yield LoggedFailure(cause, finding.last_write["place"], text, finding.id, (finding.id,))

    def _apply_results(self, caller: Caller, number: int, through: int, outcome: "AuditResult") -> str:
        """Record the audit's reads, act on each of its verdicts, and return the text of its report."""
        from compsuite.findings.audit_report import audit_report_page

        for read in outcome.reads:
            self.context.record(read)
        filed = [
            self._rewrite_missing_files(caller, result)
            if result.verdict == "mend"
            else self._file_defect(caller, cause, result, outcome.places)
            if result.verdict == "defect"
            else ""
            for cause, result in outcome.found
        ]
        after = self._findings.last_audit.get("through", {}).get("commit", 0)
        return audit_report_page(number, after, through, outcome, filed).decode()

    def _rewrite_missing_files(self, caller: Caller, result: "TriageResult") -> str:
        """Have the findings' missing files written again, and return a line for the report.

        A file that exists is left alone, since overwriting it would destroy evidence.
        """
        rewritten = []
        for finding in filter(None, (self._findings.get(failure.subjects[0]) for failure in result.failures)):
            if not os.path.lexists(self.context.folder / layout.finding_name(finding.id)):
                reason = "its file was missing, and is written anew"
                self.context.record(action_record("mend", finding, caller, finding.status, reason))
                rewritten.append(finding.id)
        return f"Mended {', '.join(rewritten)}" if rewritten else ""

    def _file_defect(self, caller: Caller, cause: str, result: "TriageResult", places: dict[str, str]) -> str:
        """Open a finding for a defect, or add to the open one, and return a line for the report.

        Nothing is recorded if another finding already covers the defect.
        """
        findings, rule = self._findings, cause.replace(" ", ":")
        for other in findings.open.values():
            has_criteria = result.criteria and all(
                each in other.criteria.values() for each in result.criteria
            )
            if other.rule != rule and (has_criteria or other.rule == _EQUIVALENT_RULES.get(cause)):
                return f"Already open as {other.id}"
        citations = [[places[failure.place], failure.text] for failure in result.failures[:MAX_CITATIONS]]
        for other in findings:
            known = {text for _, text in other.citations}
            # A defect without criteria cannot be fixed and recur, so the same text means the same defect.
            is_same = other.rule == rule and all(text in known for _, text in citations)
            if is_same and not result.criteria:
                return f"Already {'accepted' if other.status == 'done' else 'open'} as {other.id}"
        record, joined = new_record("REVIEW", None, "file"), findings.open_for(rule, findings.log_folder)
        id = joined.id if joined else finding_id(now(), record["action_id"])
        record |= {
            "target": layout.finding_name(id),
            "finding": id,
            "rule": rule,
            "root": findings.log_folder,
        }
        record |= {"title": result.text, "priority": "high" if result.criteria else "critical"}
        self.context.record(
            record | {"citations": citations, "criteria": list(result.criteria)} | caller.fields()
        )
        return f"Added to {id}, which is already open" if joined else f"Opened {id}"
