"""The watched roots, as a log folder records them. A query may have no config, or one that has changed.

The records are not authenticated. They only decide how a pattern is read, and where output may not go.
"""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from compsuite.errors import UsageError
from compsuite.paths.tree import is_within
from compsuite.provenance.folder import LogFolder
from compsuite.query.folder import last_pruned_day, skim_day, stored_state
from compsuite.records import layout
from compsuite.records.fields import Record


def roots_named_by(record: Record) -> list[str]:
    """The roots in a run's config, or the one root of a heartbeat. Other records name none."""
    if record.get("verb") == "RUN":
        return _roots_in(record.get("config"))
    is_heartbeat = (record.get("verb"), record.get("detail")) == ("SCAN", "heartbeat")
    return [record["target"]] if is_heartbeat and isinstance(record.get("target"), str) else []


def recorded_roots(folder: LogFolder) -> Iterator[list[str]]:
    """The roots of each config that there has been. The ledger is read only as far as the caller asks.

    The checkpoint's come first, then those of the runs from the newest back, and then the base file's.
    """
    yield from _snapshot_roots(folder, layout.CHECKPOINT)
    for day in reversed(folder.ledger_days()):
        yield from filter(None, map(roots_named_by, reversed(list(skim_day(folder, day, ["RUN"])))))
    if pruned := last_pruned_day(folder):
        yield from _snapshot_roots(folder, layout.base_name(pruned))


def check_outside(output: str, logs: str, roots: Iterable[str]) -> None:
    """Raise UsageError if the path given with `--output` is in the log folder or in a root."""
    real = os.path.realpath(output)
    for kind, place in [("the log folder", logs), *(("the root", root) for root in roots)]:
        if "\0" not in place and is_within(real, os.path.realpath(place)):
            raise UsageError(f"--output {output} is inside {kind} {place}; choose a place outside it.")


def _snapshot_roots(folder: LogFolder, name: str) -> Iterator[list[str]]:
    if (state := stored_state(folder, name)) and (roots := _roots_in(state.config)):
        yield roots


def _roots_in(config: Any) -> list[str]:
    """The roots of a recorded config, which may have any shape."""
    try:
        roots = config["watch"]["roots"]
    except (LookupError, TypeError):
        return []
    return [root for root in roots if isinstance(root, str)] if isinstance(roots, list) else []
