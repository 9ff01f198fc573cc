"""Putting into sentences what is wrong with a host's objects, and what is only worth a note."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import orjson

from compsuite.records.replica import history_prefix, object_key
from compsuite.records.text import pluralize
from compsuite.records.times import duration, seconds_of
from compsuite.replica.history import MAX_DELAY_SECONDS, History, store_time
from compsuite.replica.host import HostReader
from compsuite.verify import anchor_damage_id

MAX_LISTED = 5
"""How many sentences of one kind are given."""


@dataclass
class Verdict:
    """The problems, any of which keeps a host from being verified, and the notes."""

    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add_acceptable(self, sentences: list[str], is_accepted: bool) -> None:
        """Add what is a problem unless the reader has given --accept-acknowledged."""
        if is_accepted:
            self.notes += sentences
        elif sentences:
            self.problems += [*sentences, "If you accept that, give --accept-acknowledged."]


def judge(reader: HostReader, current: History | None, accept_acknowledged: bool) -> Verdict:
    """Judge all of a host's objects. `current` is the history that must account for the earlier ones."""
    verdict = Verdict(_first([f"{key} {found}." for key, found in store_faults(reader)], "such object"))
    verdict.problems += (
        f"Commit {_commit(line)}, which an earlier run has seen, is gone." for line in reader.witnesses
    )
    acknowledged = current.chain.acknowledged() if current else {}
    for history in reader.histories.values():
        damage = {id: f"{text}." for id, text in history.chain.damage().items()}
        if current and current.repeats(history):
            # The host has lost nothing, so `repair` finds nothing to acknowledge.
            found = [_shipped_again(history, current), *_first(list(damage.values()), "failure")]
            verdict.add_acceptable(found, accept_acknowledged)
            damage = {}
        elif current and history.number < current.number and history.seen.seal:
            damage |= _left_history(history, current, accept_acknowledged, verdict)
        _add_damage(verdict, damage, history.chain.acknowledged() | acknowledged, accept_acknowledged)
        if history.chain.has_other_signer:
            verdict.problems.append(
                "Some commits are signed by a key that was not given, or not in that order."
            )
        if history.seen.unsealed_base or history.is_in_base:
            prefix = history_prefix(history.host, history.number)
            verdict.problems.append(
                f"{prefix} starts with a base file that no signed record vouches for yet."
            )
        verdict.notes += _time_notes(history)
    if current and (key := current.chain.unused_last_key):
        verdict.problems.append(f"The newest commit is not signed by the last key given, {key}.")
    if current and not current.seen.seal and not verdict.problems:
        verdict.problems.append("No commit is signed by a trusted key.")
    # Several histories can give the same sentence.
    return Verdict(list(dict.fromkeys(verdict.problems)), verdict.notes)


def store_faults(reader: HostReader) -> Iterator[tuple[str, str]]:
    """The key of each object that is missing, changed, unusable or none of the host's, and what was found."""
    for lost in sorted(set(range(1, max(reader.histories, default=0))) - reader.histories.keys()):
        yield history_prefix(reader.host, lost), "is missing, with all its objects"
    for history in reader.histories.values():
        for number, found in history.seen.faults:
            yield object_key(history.host, history.number, number), found
    for key in reader.strays:
        yield key, "is not a name that a host gives to an object"


def _shipped_again(history: History, current: History) -> str:
    old, new = (history_prefix(it.host, it.number) for it in (history, current))
    return (
        f"The replica has diverged: {old}, which goes up to commit {_commit(history.seen.seal)}, lacked"
        f" some of the host's commits. The host has shipped all of it again, as {new}."
    )


def _left_history(history: History, current: History, accepts: bool, verdict: Verdict) -> dict[str, str]:
    """The damage that an earlier history stands for: the host's ledger lacks its last commit."""
    seal = history.seen.seal
    old, new = (history_prefix(it.host, it.number) for it in (history, current))
    text = (
        f"The ledger has diverged: {old} goes up to commit {_commit(seal)}, and {new} is"
        " another history. The host was rolled back, rewritten or cloned."
    )
    # As for an anchor, a prune leaves nothing to compare it with, and so nothing to acknowledge.
    if accepts and orjson.loads(seal)["commit"] <= current.seen.pruned_commit:
        verdict.notes.append(f"{text} That lies in days which the host has pruned.")
        return {}
    return {anchor_damage_id(seal.encode()): text}


def _add_damage(
    verdict: Verdict, damage: dict[str, str], acknowledged: dict[str, str], accepts: bool
) -> None:
    known = [
        f"{text} Acknowledged by {acknowledged[id]}." for id, text in damage.items() if id in acknowledged
    ]
    verdict.problems += _first([text for id, text in damage.items() if id not in acknowledged], "failure")
    verdict.add_acceptable(_first(known, "acknowledged failure"), accepts)


def _time_notes(history: History) -> Iterable[str]:
    """Where the store's own times do not bear out those of the commits."""
    seen = history.seen
    notes = [
        f"Commits {first} to {last} are dated from {ts} on, but were stored as late as {stored}: the store"
        " does not show that they existed earlier."
        for first, last, ts, stored in reversed(seen.late)
    ]
    notes = _first(notes, "such period")
    if seen.seal and (ahead := seconds_of(seen.ts) - seen.stored) > MAX_DELAY_SECONDS:
        notes.append(
            f"Commit {_commit(seen.seal)} was already stored at {store_time(seen.stored)}: the host's clock"
            f" is {duration(ahead)} ahead."
        )
    return notes


def _commit(seal_line: str) -> str:
    seal = orjson.loads(seal_line)
    return f"{seal['commit']} of {seal['ts']}"


def _first(sentences: list[str], noun: str) -> list[str]:
    more = len(sentences) - MAX_LISTED
    return sentences[:MAX_LISTED] + [f"And at least {pluralize(more, f'more {noun}')}."] * (more > 0)
