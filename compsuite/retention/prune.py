"""Preparing a prune: checking the days that are to go, and staging the base file that replaces them.

A base file holds the state at the end of the last pruned day, and the hashes of the files that are kept
although their WRITE records go.
"""

import hashlib
from typing import Any

from compsuite.journal.commit import staged_file_record
from compsuite.provenance import write_file
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.reader import read_commits
from compsuite.records import layout
from compsuite.records.fields import pick
from compsuite.records.record import new_record
from compsuite.retention.checks import RetentionResult, check_log, commits_through
from compsuite.state.logs import Append, is_whole_file, line_append_of, restored_lengths
from compsuite.state.snapshot import load_snapshot, snapshot_lines
from compsuite.state.state import State

FileHashes = dict[str, dict[str, Any]]
"""For each file's name, its `target`, `bytes` and `sha256`, as a base file's header lists them."""


def stage_prune(
    logs: str, trusted: list[str], day: str, base: list[str], excused: list[str]
) -> RetentionResult:
    """Stage the base file for a prune through `day`, unless those days are damaged.

    `base` is the previous base file's name and hash, or empty. `excused` names the damaged files whose
    reports are old enough to be pruned too; their damage no longer stops a prune.
    """
    folder, staged = LogFolder(logs), RetentionResult([], [], [])
    state, files = _load_previous_base(folder, base, staged)
    reader = read_commits(folder, trusted, start=state.position)
    appends: dict[str, list[Append]] = {layout.ESCALATIONS: []}
    if earlier := files.get(layout.ESCALATIONS):
        appends[layout.ESCALATIONS].append(Append(layout.ESCALATIONS, 0, earlier["bytes"], earlier["sha256"]))
    for commit in commits_through(reader, day):
        state.replay(commit)
        for record in commit.records:
            if append := line_append_of(record):
                appends.setdefault(append.log, []).append(append)
            elif restored_lengths([record]):
                if (log := record["target"]) == layout.ESCALATIONS:
                    appends[log] = [Append(log, 0, record["bytes"], record["sha256"])]
            elif is_whole_file(record):
                files[record["target"]] = pick(record, ("target", "bytes", "sha256", "private"))

    # `escalations.log` is never pruned, so the base file records the hash of its part up to the cut.
    length, digest = state.logs.lengths.get(layout.ESCALATIONS, 0), hashlib.sha256()
    for log, log_appends in appends.items():
        hashing = (digest.update, length) if log == layout.ESCALATIONS else ()
        if not check_log(folder, log, log_appends, staged.records, *hashing):
            staged.altered.append(log)
    escalations = {"target": layout.ESCALATIONS, "bytes": length, "sha256": digest.hexdigest()}
    # The hash is of the bytes as found, edited or not. So mark an edit as `altered`: the prune may remove the
    # `log-altered` event, and nothing else would show it.
    if layout.ESCALATIONS in staged.altered or (earlier and earlier.get("altered")):
        escalations["altered"] = True
    # An audit log cannot be checked without its day of the ledger.
    unchecked = [
        layout.audit_name(it) for it in state.logs.ledger_lengths if layout.ledger_name(it) in excused
    ]
    staged.altered[:] = [name for name in staged.altered if name not in (*excused, *unchecked)]
    staged.breaks.extend(
        place for place in reader.all_breaks() if layout.ledger_name(place.day) not in excused
    )
    if staged.altered or staged.breaks:
        return staged

    files[layout.ESCALATIONS] = escalations
    kept_files = [item for name, item in files.items() if not layout.is_pruned(name, day)]
    name, cut = layout.base_name(day), state.position
    written = write_file(folder / name, snapshot_lines(state, {"files": kept_files}))
    record = new_record("RETAIN", name, "prune") | {
        "day": day,
        "last_commit": cut.commit,
        "last_hash": cut.hash,
    }
    staged.records.extend([record, staged_file_record(name, "base", written)])
    return staged


def _load_previous_base(
    folder: LogFolder, base: list[str], staged: RetentionResult
) -> tuple[State, FileHashes]:
    """The state and file hashes that the last prune left.

    The daemon knows which hash that file must have, so the ledger need not be searched as `load_state` does.
    """
    if not base:
        return State(), {}
    name, sha256 = base
    snapshot = load_snapshot(folder / name)
    staged.records.append(snapshot.read_record(name))
    if snapshot.state is None or snapshot.sha256 != sha256:
        staged.altered.append(name)
        return State(), {}
    return snapshot.state, {item["target"]: item for item in snapshot.header["files"]}
