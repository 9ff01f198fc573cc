"""The regular files as they were recorded at some time."""

import math
import os
from collections.abc import Iterator

from compsuite.errors import CannotWork
from compsuite.provenance.folder import LogFolder
from compsuite.query import commits
from compsuite.query.days import last_pruned_day
from compsuite.query.notices import Notices
from compsuite.records import layout
from compsuite.records.entry import Entry, unpack
from compsuite.records.events import file_event
from compsuite.records.text import as_text, dumps, escape_controls
from compsuite.state.snapshot import load_snapshot
from compsuite.state.state import State, rejection_of

_JSON_FIELDS = ("path", "path_b64", "sha256", "size", "mode", "uid", "gid", "mtime")


def recorded_files(folder: LogFolder, moment: str | None, notices: Notices) -> Iterator[tuple[str, Entry]]:
    """Sorted by the bytes of their paths. With no moment, as of the newest commit."""
    if not folder.ledger_days():
        raise CannotWork(f"{folder.path}: there is no ledger here. Copy the whole log folder.")
    index = _state_at(folder, moment, notices).index
    for path, packed in sorted(index.below(""), key=lambda item: os.fsencode(item[0])):
        if (entry := unpack(packed)).type == "file":
            yield path, entry


def checksum_line(path: str, sha256: bytes, for_terminal: bool) -> bytes:
    """As `sha256sum` writes it: a backslash leads a line whose name has escapes."""
    escaped = path.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")
    line = ("" if escaped == path else "\\") + f"{sha256.hex()}  {escaped}"
    return (escape_controls(as_text(line)).encode() if for_terminal else os.fsencode(line)) + b"\n"


def json_line(path: str, entry: Entry) -> bytes:
    event = file_event("", path, "", entry)
    fields = {key: event[key] for key in _JSON_FIELDS if key in event}
    return dumps(fields | {"unreadable": True} if entry.unreadable else fields) + b"\n"


def caveat(path: str, entry: Entry) -> str | None:
    """Why a file is not in the manifest, or is there with a hash that may be out of date."""
    if entry.sha256 is None:
        cause = "it could not be read" if entry.unreadable else "it was not hashed"
        return f"{path}: left out, as {cause}"
    return f"{path}: it could not be read, so this is its last known hash" if entry.unreadable else None


def _state_at(folder: LogFolder, moment: str | None, notices: Notices) -> State:
    last_commit = math.inf if moment is None else commits.commit_at(folder, moment, notices)
    state = _snapshot(folder, layout.CHECKPOINT, last_commit) if last_commit else None
    # A checkpoint may be older than a prune, which took the commits that follow it.
    if state is None or state.position.day <= (last_pruned_day(folder) or ""):
        state = _oldest_state(folder)
    if moment is not None and last_commit <= state.position.commit:
        _check_reach(folder, state, moment, notices)
    for record, _ in commits.changes(folder, state.position, last_commit, notices):
        if not state.stage(record):
            notices.tell(f"{rejection_of(record, 'it cannot be applied')}. It is left out")
    return state


def _snapshot(folder: LogFolder, name: str, last_commit: float = math.inf) -> State | None:
    """The state in a file, if the ledger vouches for it and it goes no further than that commit."""
    state, _, reading = load_snapshot(folder / name)
    if state is None or reading.sha256 is None or state.position.commit > last_commit:
        return None
    return state if commits.is_recorded(folder, state.position, name, reading.sha256.hex()) else None


def _oldest_state(folder: LogFolder) -> State:
    """What the days that are kept start from."""
    if day := last_pruned_day(folder):
        name = layout.base_name(day)
        if state := _snapshot(folder, name):
            return state
        raise CannotWork(
            f"{folder / name}: the state of the pruned days cannot be read, or is not the one that the"
            " ledger records. Run `compsuite verify`, and restore the file from a backup."
        )
    if not commits.starts_at_the_beginning(folder):
        raise CannotWork(
            f"{folder.path}: the ledger lacks the days before {folder.ledger_days()[0]}, and no base file"
            " stands for them, so the files of that time are unknown. Use the whole log folder."
        )
    return State()


def _check_reach(folder: LogFolder, state: State, moment: str, notices: Notices) -> None:
    """For a moment that no commit after `state` comes before."""
    if not state.position.commit:
        notices.tell(f"nothing had been recorded by {moment}")
    elif moment < state.activity.last_ts:
        raise CannotWork(
            f"{folder.path}: the days up to {state.position.day} were pruned, so {moment} is no longer on"
            f" record. Ask for {state.activity.last_ts} or later, or use an older copy of the log folder."
        )
