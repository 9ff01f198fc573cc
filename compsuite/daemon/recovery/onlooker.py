"""The recorded state, for a command that takes no lock: from the checkpoint and the ledger alone."""

import os

from compsuite.config.model import Seal
from compsuite.daemon.recovery.history import load_history
from compsuite.errors import CannotWork
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.keys import key_text, load_public
from compsuite.records.record import Record
from compsuite.state.state import State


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
    state = load_history(folder, trusted, reads).state
    if not state.position.commit:
        raise CannotWork(f"{logs}: no commit here is signed by a trusted key. Run `compsuite verify`.")
    return state
