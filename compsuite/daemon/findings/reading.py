"""The board for a command without the lock: from the checkpoint and the ledger, never from the files."""

from compsuite.config.model import Seal
from compsuite.daemon.recovery.history import load_history
from compsuite.errors import CannotWork
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.keys import key_text, load_public
from compsuite.records.record import Record
from compsuite.state.findings import Board


def public_keys(seal: Seal, reads: list[Record]) -> list[str]:
    return [key_text(load_public(path, reads)) for path in (*seal.previous_keys, seal.public_key)]


def ledger_folder(logs: str) -> LogFolder:
    if not (folder := LogFolder(logs)).ledger_days():
        raise CannotWork(f"{logs}: there is no ledger here. Check the path, or run `compsuite scan` first.")
    return folder


def read_board(logs: str, trusted: list[str], reads: list[Record]) -> Board:
    """With no `trusted` key, the keys in the ledger are used."""
    history = load_history(ledger_folder(logs), trusted, reads)
    if not history.state.position.commit:
        raise CannotWork(f"{logs}: no commit here is signed by a trusted key. Run `compsuite verify`.")
    return history.state.findings
