"""The recorded state, for a command that takes no lock and writes nothing."""

import os

from compsuite.config.model import Seal
from compsuite.daemon.recovery.history import load_history
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.keys import key_text, load_public
from compsuite.state.state import State


def recorded_state(logs: str, seal: Seal | None) -> State:
    """Empty if there is no ledger. It needs no private key; with no public one, any signer is believed."""
    folder, trusted = LogFolder(logs), None
    if not folder.ledger_days():
        return State()
    if seal is not None and os.access(seal.public_key, os.R_OK):
        trusted = [key_text(load_public(path, [])) for path in (*seal.previous_keys, seal.public_key)]
    return load_history(folder, trusted, []).state
