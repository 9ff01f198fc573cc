"""Finding the commits that are lost, from the anchors and from the lines in the logs that a repair replaces.

Such lines leave the logs, so their loss must go on the record. One file alone proves no lost commit, since
anyone can add a line. It takes a second witness: the other log, another file without a record, or a broken
chain.
"""

import bisect
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from compsuite.provenance.folder import LogFolder
from compsuite.provenance.reader import TRUST_FIRST_LINE, ChainBreak, read_commits
from compsuite.records import layout
from compsuite.records.times import day_of, now
from compsuite.repair.plan import RepairPlan

_LINE_TIME = re.compile(rb'(?:\{"ts":")?(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z)(?: ERROR |","id":")')


class Loss(NamedTuple):
    """Commits that are lost: how that shows, and the two times between which they were made."""

    cause: str
    period: list[str]


@dataclass
class LossEvidence:
    """What a repair has found out about the ledger."""

    breaks: list[ChainBreak] = field(default_factory=list)
    in_logs: Loss | None = None
    in_anchors: Loss | None = None
    unproven_errors: int = 0
    """How many lines of the old `escalations.log` are of no commit in the ledger, lost or made up."""


def find_losses(
    folder: LogFolder, trusted: list[str], plan: RepairPlan, copies: dict[str, str]
) -> LossEvidence:
    """Compare the ledger with the files that are to go. `copies` has their names in the quarantine."""
    pruned = max(folder.base_days(), default="")
    errors, events = (_line_times(folder, start, copies, pruned) for start in (layout.ESCALATIONS, "audit-"))
    reader = read_commits(folder, trusted, verbs=[], look_back_bytes=TRUST_FIRST_LINE)
    times = sorted(commit.ts for commit in reader)
    for ts in times:
        errors.pop(ts, None)
        events.pop(ts, None)
    evidence = LossEvidence([place for place in reader.all_breaks() if place.day > pruned])
    evidence.unproven_errors = sum(map(len, errors.values()))
    has_witness = any(name.startswith(("reflections/reflection-", "findings/F-")) for name in copies)
    if errors and (plan.has_ledger_damage or has_witness or errors.keys() & events.keys()):
        cause = f"their Errors ({evidence.unproven_errors}) are now only in {errors[min(errors)][0]}"
        evidence.in_logs = Loss(cause, _period_around([*errors, *events], times))
    elif events and has_witness:
        cause = f"their events are now only in {events[min(events)][0]}"
        evidence.in_logs = Loss(cause, _period_around(events, times))
    if anchors := plan.lost_anchors:
        cause = f"their anchors ({len(anchors)}) are not in the ledger, as after a restore from a backup"
        evidence.in_anchors = Loss(cause, _period_around(anchors, times))
    return evidence


def _line_times(folder: LogFolder, start: str, copies: dict[str, str], pruned: str) -> dict[str, list[str]]:
    """Map each timestamp in the files whose names begin with `start` to their copies in the quarantine.

    A copy's name is listed once for each line with that timestamp.
    """
    times: dict[str, list[str]] = {}
    for name, copy in copies.items():
        for line in folder.lines(name) if name.startswith(start) else ():
            if (match := _LINE_TIME.match(line)) and day_of(ts := match[1].decode()) > pruned:
                times.setdefault(ts, []).append(copy)
    return times


def _period_around(lost: Iterable[str], commit_times: list[str]) -> list[str]:
    """The times of the last commit before these times, and of the first one after them."""
    first, last = bisect.bisect_left(commit_times, min(lost)), bisect.bisect_right(commit_times, max(lost))
    return [
        commit_times[first - 1] if first else "",
        commit_times[last] if last < len(commit_times) else now(),
    ]
