"""What the audit lines leave out, but the runs that wrote them recorded."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import orjson

from compsuite.provenance.folder import LogFolder
from compsuite.provenance.reader import parse_line
from compsuite.query.days import last_pruned_day
from compsuite.query.lines import Lines
from compsuite.query.notices import Notices
from compsuite.records import layout
from compsuite.records.record import Record


def recorded_roots(folder: LogFolder) -> Iterator[list[str]]:
    """The roots of each config there has been. The ledger is read only as far as the caller asks."""
    pruned = last_pruned_day(folder)
    holders = itertools.chain(
        _saved_state(folder, layout.CHECKPOINT),
        _runs(folder),
        _saved_state(folder, layout.base_name(pruned)) if pruned else (),
    )
    for holder in holders:
        with contextlib.suppress(LookupError, TypeError):
            yield [root for root in holder["config"]["watch"]["roots"] if isinstance(root, str)]


def recorded_host(folder: LogFolder) -> str | None:
    """The host of the newest run."""
    return next((run["host"] for run in _runs(folder) if isinstance(run.get("host"), str)), None)


def _runs(folder: LogFolder) -> Iterator[Record]:
    """The RUN records that carry a config, newest first."""
    for day in reversed(folder.ledger_days()):
        with Lines(folder, layout.ledger_name(day), Notices.unheard()) as lines:
            runs = [line for line in lines if b'"verb":"RUN"' in line and b'"config":' in line]
        yield from map(parse_line, reversed(runs))


def _saved_state(folder: LogFolder, name: str) -> Iterator[Any]:
    """The `state` of a checkpoint or a base file, if it can be read."""
    with Lines(folder, name, Notices.unheard()) as lines:
        second = b"".join(itertools.islice(lines, 1, 2))
    with contextlib.suppress(orjson.JSONDecodeError):
        yield orjson.loads(second.removeprefix(b'"state":').removesuffix(b",\n"))
