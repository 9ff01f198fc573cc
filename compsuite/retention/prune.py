"""Staging the base file of a prune: the state at the cut, and the hashes of the files that outlive it."""

import hashlib
from typing import Any

from compsuite.journal.commit import staged_file_record
from compsuite.provenance import write_file
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.reader import CommitReader
from compsuite.records import layout
from compsuite.records.record import new_record, read_record
from compsuite.retention.checks import Staged, check_log, commits_through
from compsuite.state.logs import Append, append_of, is_whole_file
from compsuite.state.snapshot import load_snapshot, snapshot_lines
from compsuite.state.state import State

Files = dict[str, dict[str, Any]]


def stage_prune(logs: str, trusted: list[str], day: str, base: list[str], excused: list[str]) -> Staged:
    """`base` is the last base file's name and hash. Damage is `excused` once its report is pruned too."""
    folder, staged = LogFolder(logs), Staged([], [], [])
    state, files = _start(folder, base, staged)
    reader = CommitReader(folder, trusted, state.position)
    appends: dict[str, list[Append]] = {layout.ESCALATIONS: []}
    if item := files.get(layout.ESCALATIONS):
        appends[layout.ESCALATIONS].append(Append(layout.ESCALATIONS, 0, item["bytes"], item["sha256"]))
    for commit in commits_through(reader, day):
        state.replay(commit)
        for record in commit.records:
            if append := append_of(record):
                appends.setdefault(append.log, []).append(append)
            elif is_whole_file(record):
                files[record["target"]] = {key: record[key] for key in ("target", "bytes", "sha256")}

    length, digest = state.logs.lengths.get(layout.ESCALATIONS, 0), hashlib.sha256()
    for log, its_appends in appends.items():
        kept = (digest.update, length) if log == layout.ESCALATIONS else ()
        if not check_log(folder, log, its_appends, staged.records, *kept):
            staged.altered.append(log)
    kept_item = {"target": layout.ESCALATIONS, "bytes": length, "sha256": digest.hexdigest()}
    # The hash is of the bytes as found. Without the mark, an edit would be gone with its report.
    if layout.ESCALATIONS in staged.altered or (item and item.get("altered")):
        kept_item["altered"] = True
    staged.altered[:] = [name for name in staged.altered if name not in excused]
    staged.breaks.extend(
        place for place in reader.all_breaks() if layout.ledger_name(place.day) not in excused
    )
    if staged.altered or staged.breaks:
        return staged

    files[layout.ESCALATIONS] = kept_item
    outliving = [item for name, item in files.items() if not layout.is_pruned(name, day)]
    name, cut = layout.base_name(day), state.position
    written = write_file(folder / name, snapshot_lines(state, {"files": outliving}))
    record = new_record("RETAIN", name, "prune") | {
        "day": day,
        "last_commit": cut.commit,
        "last_hash": cut.hash,
    }
    staged.records.extend([record, staged_file_record(name, "base", written)])
    return staged


def _start(folder: LogFolder, base: list[str], staged: Staged) -> tuple[State, Files]:
    if not base:
        return State(), {}
    name, digest = base
    state, header, reading = load_snapshot(folder / name)
    staged.records.append(read_record(name, "checkpoint", *reading[:3]))
    if state is None or (reading.sha256 or b"").hex() != digest:
        staged.altered.append(name)
        return State(), {}
    return state, {item["target"]: item for item in header["files"]}
