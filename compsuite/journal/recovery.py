"""The events with which a run begins, for what was found in the log folder."""

from functools import partial

from compsuite.errors import CannotWork
from compsuite.journal.ledger_damage import Damage, LedgerInspector
from compsuite.journal.redo import Repair
from compsuite.journal.torn_tail import Tail, find_tails, is_crash, staged_tail
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.keys import fingerprint
from compsuite.provenance.writing import discard
from compsuite.records import layout
from compsuite.records.record import Record
from compsuite.state.load import LoadedState


def recover(history: LoadedState, inspector: LedgerInspector, ts: str) -> None:
    """Add the records and leave the writes owed. Nothing is written here, so a refusal changes nothing."""
    folder, state, recorder = inspector.folder, history.state, inspector.recorder
    head, stopped = state.position, state.activity.stopped
    reads: list[Record] = []
    repair = Repair(folder, inspector.post_commit, reads)
    repair.plan(history, inspector.trusted)
    tails = _tails(inspector, repair, reads)
    for read in reads:
        inspector.journal.add_ahead(read)

    crashes = [tail for tail in tails if is_crash(folder, tail, head, stopped)]
    if head.commit == 0 and len(crashes) < len(tails):
        raise _no_authentic_seal(folder, history.reader.foreign_key)
    damage = inspector.examine(history.reader, ts)
    unfinished = [] if stopped else [f"the last run made its last commit at {state.activity.last_ts}"]
    # No crash takes away commits whose lines are in the logs.
    wiped = head.commit == 0 and folder.audit_days()
    for tail in tails:
        (unfinished if tail in crashes and not wiped else damage.causes).append(inspector.set_aside(tail))
    claim = history.checkpoint_claim
    # A checkpoint whose own record went with a part of the ledger is no second fault.
    explained = _add_lost_end(history, folder, tails, damage) or (
        damage.causes and claim and claim.day not in folder.ledger_days()
    )
    inspector.report(damage)

    def report(rule: str, path: str, reason: str) -> None:
        recorder.add_ahead(recorder.draft(rule, path, reason, "startup"))

    if unfinished:
        report("unclean-stop", folder.path, "it did not stop cleanly; " + "; ".join(unfinished))
    if head.key not in ("", inspector.trusted[-1]):
        keys = fingerprint(head.key), fingerprint(inspector.trusted[-1])
        report("key-changed", folder.path, "the signing key was {} and is now {}".format(*keys))
    found = repair.published.get(layout.CHECKPOINT, history.checkpoint_hash)
    if found != state.logs.checkpoint and not (state.logs.checkpoint_reported or explained):
        rule, what = (
            ("checkpoint-missing", "gone") if found is None else ("checkpoint-damaged", "not as written")
        )
        report(rule, folder / layout.CHECKPOINT, f"it is {what}; the state was rebuilt from the ledger")


def _tails(inspector: LedgerInspector, repair: Repair, reads: list[Record]) -> list[Tail]:
    folder = inspector.folder
    tails = find_tails(folder, inspector.state.position)
    for name in repair.staged_tails:
        tail = staged_tail(folder, name, reads)
        if tail is None:
            inspector.post_commit.enqueue(partial(discard, folder / name))
        elif all(tail.content != other.content for other in tails):
            tails.append(tail)
    return tails


def _add_lost_end(history: LoadedState, folder: LogFolder, tails: list[Tail], damage: Damage) -> bool:
    """The chain cannot show that its own end is missing, but the files beside it can."""
    head, claim = history.state.position, history.checkpoint_claim
    if head.commit == 0 and (claim or folder.audit_days()):
        damage.causes.append("the ledger is gone although its logs are there, so a new one begins")
        return True
    if claim and claim.commit > head.commit and (claim.day, claim.offset) > (head.day, head.offset):
        if not tails:
            damage.causes.append(f"it ends at commit {head.commit}, but the checkpoint saw {claim.commit}")
        return bool(damage.causes)
    return False


def _no_authentic_seal(folder: LogFolder, foreign_key: str | None) -> CannotWork:
    ledger = folder / layout.LEDGER_FOLDER
    if foreign_key is None:
        return CannotWork(
            f"{ledger}: no SEAL in it is authentic under any key. Restore it, or set another logs.dir."
        )
    return CannotWork(
        f"{ledger}: it is signed by the key {foreign_key} (fingerprint {fingerprint(foreign_key)}), which is"
        " not configured. Restore that key as seal.key, or add its .pub file to seal.previous_keys."
    )
