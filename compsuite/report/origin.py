"""What was in force before the first commit at hand, where that is not the first ever."""

import contextlib
import zlib

from compsuite.provenance.folder import LogFolder
from compsuite.provenance.reader import parse_line
from compsuite.query.lines import Lines
from compsuite.query.notices import Notices
from compsuite.records import layout
from compsuite.records.record import MALFORMED
from compsuite.report.fields import dig, strings
from compsuite.state.snapshot import load_head
from compsuite.state.state import State


def base_state(folder: LogFolder, first_day: str) -> State | None:
    """What the pruned days left: their open findings and windows. No decision is taken from it."""
    for name in reversed(folder.base_files()):
        if name < layout.base_name(first_day):
            with contextlib.suppress(EOFError, zlib.error, *MALFORMED), folder.open_day(name) as file:
                return load_head(file)
    return None


def inferred_state(folder: LogFolder) -> State:
    """An export may begin in the middle of a run. Its passes, decisions and first config name the roots."""
    state = State()
    scanned: set[str] = set()
    decided: set[str] = set()
    for day in folder.ledger_days():
        with Lines(folder, layout.ledger_name(day), Notices.unheard()) as lines:
            for line in lines:
                if b'"verb":"SCAN"' in line and parse_line(line).get("detail") in ("heartbeat", "pass"):
                    scanned.update(strings([parse_line(line).get("target")]))
                elif b'"verb":"REVIEW"' in line:
                    decided.update(strings([parse_line(line).get("root")]))
                elif b'"verb":"RUN"' in line and (config := parse_line(line).get("config")):
                    state.findings.roots = sorted(scanned) or strings(dig(config, "watch", "roots"))
                    state.findings.log_folder = "".join(strings([dig(config, "logs", "dir")]))
                    return state
    state.findings.roots = sorted(scanned or decided)
    state.findings.log_folder = min(decided - scanned, default="")
    return state
