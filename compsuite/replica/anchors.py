"""Taking anchors from a replica: SEAL lines that the host's own ledger must still have.

A SEAL vouches for all commits before it in an unbroken chain. So only some are taken: the last of each
history, the one before each break, and one for each ten minutes, which locates a loss and covers a period.
"""

from concurrent.futures import ThreadPoolExecutor

from compsuite.errors import CannotWork
from compsuite.records.replica import history_prefix
from compsuite.replica.history import History, Observer
from compsuite.replica.host import READ_AHEAD_OBJECTS, HostReader
from compsuite.replica.store import Store
from compsuite.replica.verdict import store_faults
from compsuite.verify import Anchor, CheckedCommit, Criterion, Failure, ReplicaAnchors

TEN_MINUTES = len("2026-01-05T12:0")
"""Two timestamps that share this many characters lie in the same ten minutes."""


class _AnchorPicker(Observer):
    def __init__(self, url: str) -> None:
        self.anchors: list[Anchor] = []
        self._url = url

    def on_commit(self, history: History, commit: CheckedCommit) -> None:
        if not commit.is_chained or commit.seal["ts"][:TEN_MINUTES] != history.seen.ts[:TEN_MINUTES]:
            self.take_last(history)

    def take_last(self, history: History) -> None:
        if (seen := history.seen).seal:
            place = f"{self._url}/{history_prefix(history.host, history.number)}"
            self.anchors.append(Anchor(place, seen.seal_object, seen.seal.encode()))


def replica_anchors(store: Store, url: str, host: str, keys: list[bytes]) -> ReplicaAnchors:
    """Read all of a host's objects. Raises CannotWork if it has none, or they cannot be read."""
    picker = _AnchorPicker(url := url.rstrip("/"))
    with ThreadPoolExecutor(READ_AHEAD_OBJECTS) as pool:
        reader = HostReader(store, host, keys, pool)
        reader.read(picker)
    if not (reader.histories or reader.strays):
        raise CannotWork(f"{url} has no objects of the host {host}. Check the URL and --host.")
    expected = "an object as the host has stored it"
    faults = [
        Failure(Criterion.ANCHORS, f"{url}/{key}", 1, expected, f"that it {found}")
        for key, found in store_faults(reader)
    ]
    damage = {}
    for history in reader.histories.values():
        picker.take_last(history)
        if (newest := reader.newest or history).repeats(history):
            continue
        place = f"{url}/{history_prefix(host, history.number)}"
        acknowledged = history.chain.acknowledged().keys() | newest.chain.acknowledged()
        for id, text in history.chain.damage().items():
            if id not in acknowledged:
                damage[id] = Failure(Criterion.ANCHORS, place, 1, "a chain of signed commits", text)
    if not (picker.anchors or faults or damage):
        raise CannotWork(f"{url} has no commit of the host {host} yet. Try again later.")
    return ReplicaAnchors(picker.anchors, faults, damage)
