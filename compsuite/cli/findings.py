"""The commands for findings: `findings`, `review-queue`, `approve`, `reject`, `drain` and `audit`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from compsuite.cli.options import ConfigOption, JsonOption, LogsOption, config_from, log_folder, send_request
from compsuite.cli.printing import remark, show, standard_output, warn
from compsuite.errors import CannotWork, UsageError, describe

IdArgument = Annotated[str, typer.Argument(metavar="ID", help="As `compsuite findings` lists it.")]
ReasonOption = Annotated[
    str, typer.Option(metavar="TEXT", help="Why. It is sealed in the ledger with your name.")
]
SeenOption = Annotated[
    int | None,
    typer.Option(
        metavar="N", min=0, max=2**53, help="Refuse unless its count is still N, as when you looked."
    ),
]
MAX_LIMIT = 1_000_000_000


class Status(StrEnum):
    """The values of `findings --status`."""

    DRAFT = "draft"
    READY = "ready"
    REVIEW = "review"
    DONE = "done"


def _limit_option(help: str) -> Any:
    return typer.Option(metavar="N", min=0, max=MAX_LIMIT, help=help)


def findings(
    config: ConfigOption = None,
    logs: LogsOption = None,
    status: Annotated[
        list[Status] | None, typer.Option(case_sensitive=False, help="Only these; repeat it for more.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """List the findings: the open ones, then the latest that are done.

    Example: compsuite findings --status ready
    """
    _print_findings(config, logs, status or list(Status), json, "There are no such findings.")


def review_queue(config: ConfigOption = None, logs: LogsOption = None, json: JsonOption = False) -> None:
    """List the findings that wait for a person: those in review, and drafts.

    Example: compsuite review-queue --json
    """
    _print_findings(config, logs, [Status.REVIEW, Status.DRAFT], json, "Nothing waits for a decision.")


def approve(
    id: IdArgument, reason: ReasonOption, config: ConfigOption = None, seen: SeenOption = None
) -> None:
    """Close a finding. One that is not in review is closed as an accepted risk.

    Example: compsuite approve F-20261225-6f1c0b52 --reason "Removed; ticket 4711"
    """
    record = send_request(config, "approve", {"id": _parse_id(id), "reason": reason, "seen": seen})
    how = "as an accepted risk" if record["accepted_risk"] else "after its review"
    show(
        f"{record['finding']} is done: approved by {record['who']} {how}, with a count of {record['count']},"
        f" {record.get('tested', 0)} of them tested."
    )


def reject(
    id: IdArgument, reason: ReasonOption, config: ConfigOption = None, seen: SeenOption = None
) -> None:
    """Send a finding back to ready.

    Example: compsuite reject F-20261225-6f1c0b52 --reason "The job that writes it still runs"
    """
    record = send_request(config, "reject", {"id": _parse_id(id), "reason": reason, "seen": seen})
    show(f"{record['finding']} is ready: rejected by {record['who']}.")


def drain(
    config: ConfigOption = None,
    worker: Annotated[bool, typer.Option("--worker", help="First hand each to [drain] worker.")] = False,
    max_findings: Annotated[int | None, _limit_option("Default: drain.max_findings.")] = None,
    max_seconds: Annotated[float | None, _limit_option("Default: drain.max_seconds.")] = None,
    pause: Annotated[bool, typer.Option("--pause", help="Stop a running drain, and all later ones.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Allow drains again.")] = False,
) -> None:
    """Test the criteria of the ready findings, and move those that hold to review.

    Example: compsuite drain --max-findings 10
    """
    import shlex
    import signal

    from compsuite.config.loading import locate
    from compsuite.daemon.short_run import request
    from compsuite.findings.drain import DrainCommand

    if pause + resume + worker > 1:
        raise UsageError("--pause, --resume and --worker exclude each other; give one of them.")
    if pause or resume:
        send_request(config, "drain switch", {"act": "pause" if pause else "resume"})
        show("Draining is paused." if pause else "Draining is allowed.")
        return
    # Turn SIGTERM into an exception, so that a running worker is killed and not left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for line in DrainCommand(locate(config), worker, request).run(max_findings, max_seconds):
        show(line)
    show("Next: " + shlex.join(["compsuite", "review-queue", *(["-c", config] if config else [])]))


def audit(
    config: ConfigOption = None,
    max_groups: Annotated[int | None, _limit_option("Causes to follow. Default: audit.max_groups.")] = None,
    max_queries: Annotated[int | None, _limit_option("Default: audit.max_queries.")] = None,
) -> None:
    """List the failures since the last audit, follow the worst, and file defects. It only advises.

    Example: compsuite audit --max-groups 5
    """
    from compsuite.findings.audit_service import AUDIT_SECONDS
    from compsuite.state.load import ledger_folder

    logs = ledger_folder(log_folder(config, None))
    limits = {"max_groups": max_groups, "max_queries": max_queries}
    try:
        reply = send_request(config, "audit", limits, work_seconds=2 * AUDIT_SECONDS)
    except (CannotWork, OSError) as error:
        reply = {"report": "", "problem": describe(error) if isinstance(error, OSError) else str(error)}
    with standard_output() as write:
        write(reply["report"].encode())
    if reply["problem"]:
        warn(f"the audit failed; the next one covers the same: {reply['problem']}")
    else:
        remark(f"Kept as {logs / reply['file']}")


def _parse_id(typed: str) -> str:
    """Return the id in what the user typed, which may also be the path of the finding's file."""
    return typed.strip().rpartition("/")[2].removesuffix(".md")


def _print_findings(
    config: str | None, logs: str | None, statuses: list[Status], json: bool, text_if_empty: str
) -> None:
    """Print the findings that have these statuses: the open ones first, each group by priority and age."""
    from compsuite.findings.page import front_matter
    from compsuite.query.folder import starts_at_the_beginning
    from compsuite.records.text import escape_controls
    from compsuite.state.findings import PRIORITIES
    from compsuite.state.load import ledger_folder, public_keys, recorded_state

    trusted = public_keys(config_from(config).seal, []) if logs is None else None
    folder = ledger_folder(log_folder(config, logs))
    all_findings = recorded_state(folder.path, trusted, []).findings
    found = [finding for finding in all_findings if finding.status in statuses and not finding.is_alert_test]
    found.sort(key=lambda each: (each.status == "done", PRIORITIES.index(each.priority), each.created))
    columns = ("id", "status", "priority", "owner", "count", "tested", "title")
    rows = [[escape_controls(str(getattr(finding, column))) for column in columns] for finding in found]
    rows.insert(0, [column.upper() for column in columns])
    widths = [max(len(row[at]) for row in rows) for at in range(len(columns))]
    if json:
        show(*map(front_matter, found))
    else:
        show(*["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows] if found else [text_if_empty])
    if not (folder.base_files() or starts_at_the_beginning(folder)):
        warn("the earlier days are not here: a finding opened then is missing or renamed")
    if all_findings.forgotten and Status.DONE in statuses:
        warn(f"{all_findings.forgotten} earlier findings are done; their files are in findings/")
