"""Rebuilding the state: from the newest snapshot that the ledger vouches for, and the commits after it."""

import os
from collections.abc import Callable
from typing import NamedTuple

from compsuite.config.model import Seal
from compsuite.errors import CannotWork
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.keys import key_text, load_public
from compsuite.provenance.reader import CommitReader
from compsuite.records import layout
from compsuite.records.record import MALFORMED, Position, Record, read_record
from compsuite.state.logs import is_whole_file
from compsuite.state.snapshot import load_snapshot
from compsuite.state.state import State

# So much of the ledger before the checkpoint has its chain checked too. All of it would slow every start.
LOOK_BACK_BYTES = 1 << 20

Pulse = Callable[[], None]
"""Called for each commit that is replayed, as a sign of life."""


class LoadedState(NamedTuple):
    state: State
    reader: CommitReader
    synced: Position
    """The writes that followed the commits after this may be unfinished."""
    checkpoint_hash: str | None = None
    checkpoint_claim: Position | None = None
    """How far the checkpoint says that the ledger went, be it trusted or not."""


def load_state(
    folder: LogFolder, trusted: list[str] | None, reads: list[Record], pulse: Pulse = lambda: None
) -> LoadedState:
    digest, claim, history = None, None, None
    if folder.stat(layout.CHECKPOINT):
        digest, claim, history = _from_snapshot(folder, trusted, layout.CHECKPOINT, reads, pulse)
    if history is None:
        history = _without_checkpoint(folder, trusted, reads, pulse)
    return history._replace(checkpoint_hash=digest, checkpoint_claim=claim)


def _without_checkpoint(
    folder: LogFolder, trusted: list[str] | None, reads: list[Record], pulse: Pulse
) -> LoadedState:
    for name in reversed(folder.base_files()):
        if history := _from_snapshot(folder, trusted, name, reads, pulse)[2]:
            return history
    return _replay(State(), CommitReader(folder, trusted, Position()), None, pulse)[0]


def _from_snapshot(
    folder: LogFolder, trusted: list[str] | None, name: str, reads: list[Record], pulse: Pulse
) -> tuple[str, Position | None, LoadedState | None]:
    state, _, reading = load_snapshot(folder / name)
    reads.append(read_record(name, "checkpoint", *reading[:3]))
    digest = (reading.sha256 or b"").hex()
    if state is None:
        return digest, None, None
    claim = state.position
    look_back = LOOK_BACK_BYTES if name == layout.CHECKPOINT else 0
    try:
        history, vouched = _replay(
            state, CommitReader(folder, trusted, claim, look_back), (name, digest), pulse
        )
    except MALFORMED:
        # Until its hash is found, the snapshot may hold anything.
        return digest, claim, None
    return digest, claim, history if vouched else None


def _replay(
    state: State, reader: CommitReader, snapshot: tuple[str, str] | None, pulse: Pulse
) -> tuple[LoadedState, bool]:
    synced, vouched = state.position, False
    for commit in reader:
        pulse()
        if commit.synced:
            synced = state.position
        state.replay(commit)
        if snapshot and not vouched:
            vouched = any(is_whole_file(r) and (r["target"], r["sha256"]) == snapshot for r in commit.records)
    return LoadedState(state, reader, synced), vouched


def ledger_folder(logs: str) -> LogFolder:
    if not (folder := LogFolder(logs)).ledger_days():
        raise CannotWork(f"{logs}: there is no ledger here. Check the path, or run `compsuite scan` first.")
    return folder


def public_keys(seal: Seal | None, reads: list[Record]) -> list[str] | None:
    """None if the reader has no public key, and must believe any signer."""
    if seal is None or not os.access(seal.public_key, os.R_OK):
        return None
    return [key_text(load_public(path, reads)) for path in (*seal.previous_keys, seal.public_key)]


def recorded_state(logs: str, trusted: list[str] | None, reads: list[Record]) -> State:
    """Empty if there is no ledger."""
    if not (folder := LogFolder(logs)).ledger_days():
        return State()
    state = load_state(folder, trusted, reads).state
    if not state.position.commit:
        raise CannotWork(f"{logs}: no commit here is signed by a trusted key. Run `compsuite verify`.")
    return state
