"""The order of events: at each line of the audit log, the parent of its path is a recorded folder.

So a folder's arrival goes before what is in it, and its deletion after. A folder's move goes after the
deletions in it and before the moves out of it. Renames can ask for an order that does not exist, as when a
file goes into a new folder of its own name. One of them is then recorded as a deletion and a creation.
"""

from compsuite.records.entry import is_folder
from compsuite.state.index import Index
from compsuite.watcher.compare import Look
from compsuite.watcher.pending_queue import Dirty, Pending
from compsuite.watcher.volumes import Volumes
from compsuite.watcher.worker.protocol import OVERDUE

# A folder's move waits this long for a file in it that is still being written, and then takes it as it is.
MOVE_WAIT_SECONDS = 1.0


class Case:
    """Paths that are looked at together, or that are told together."""

    def __init__(self, looks: list[Look], is_chain: bool = False) -> None:
        self.looks = looks
        self.overdue = bool(looks[0].flags & OVERDUE)
        self.is_chain = is_chain
        """Whether the looks are a chain of renames, last name first."""
        self.missing = len(looks)
        self.is_over = self.has_waited = False
        self.is_bound = False
        """The folder that it moves out of has been told as moved, so it must be told as it was seen."""
        self.blocker: Dirty | None = None
        self.asked: set[str] = set()
        """The parents that were marked dirty on its behalf; none is marked twice."""
        self.children: dict[str, list[tuple[Dirty, int]]] = {}
        """By folder that leaves: the paths in it that are still waited for, each with its `rounds`."""

    def leaving_folders(self) -> list[tuple[Look, bool]]:
        """The looks whose recorded folder leaves its name, each with whether it is moved."""
        folders = [(look, at > 0 and self.is_chain) for at, look in enumerate(self.looks) if look.was_folder]
        return [(look, is_moved) for look, is_moved in folders if is_moved or not look.is_folder]


class Ordering:
    def __init__(self, index: Index, pending: Pending, volumes: Volumes) -> None:
        self._index = index
        self._pending = pending
        self._volumes = volumes

    def is_recorded_folder(self, path: str) -> bool:
        return is_folder(self._index.get(path)) or self._volumes.is_root(path)

    def blocker(self, case: Case) -> Dirty | None:
        """A dirty path that must be told first."""
        for look in case.looks:
            needs_parent = look.new is not None or look.is_transient
            if needs_parent and (parent := self._awaited_parent(case, look)):
                return parent
        for look, is_moved in case.leaving_folders():
            if child := self._awaited_child(case, look, is_moved):
                return child
        return None

    def fits(self, case: Case) -> bool:
        """Whether a case with no blocker agrees with the index. If not, its looks are out of date."""
        if any(
            look.new is not None and not self.is_recorded_folder(look.dirty.folder) for look in case.looks
        ):
            return False
        return all(
            look.is_folder or all(is_moved and self._moving_case(path) for path in self._recorded_in(look))
            for look, is_moved in case.leaving_folders()
        )

    def bind_children(self, case: Case) -> None:
        """Call it when the case is told."""
        for look, is_moved in case.leaving_folders():
            for child in filter(None, map(self._moving_case, self._recorded_in(look) if is_moved else ())):
                child.is_bound = True

    def deadlocked(self, case: Case) -> Case | None:
        """If the case waits for itself by way of others, the chain of renames among them to give up."""
        cycle = [case]
        while (blocker := cycle[-1].blocker) and blocker.case and blocker.case not in cycle:
            cycle.append(blocker.case)
        if blocker is None or blocker.case is not case:
            return None
        # A folder's move stands for all that is in it, so it is the last to be given up.
        return min(cycle, key=lambda it: (not it.is_chain, it.is_bound, len(it.leaving_folders())))

    def _awaited_parent(self, case: Case, look: Look) -> Dirty | None:
        folder = look.dirty.folder
        if self.is_recorded_folder(folder):
            return None
        if look.new is not None and folder not in case.asked:
            case.asked.add(folder)
            self._pending.mark(folder, look.dirty.source)
        parent = self._pending.get(folder)
        if look.is_transient and parent and parent.case and not _finds_folder(parent.case, folder):
            return None
        return parent

    def _awaited_child(self, case: Case, look: Look, is_moved: bool) -> Dirty | None:
        pending = self._pending
        if look.path not in case.children:
            children = [pending.mark(path, look.dirty.source) for path in self._recorded_in(look)]
            for child in children if is_moved else ():
                if child.links:
                    pending.hurry(child, MOVE_WAIT_SECONDS)
            waited_for = children if is_moved else pending.names(look.path).values()
            case.children[look.path] = [(child, child.rounds) for child in waited_for]
        waiting = case.children[look.path]
        while waiting:
            child, rounds = waiting[-1]
            is_told = pending.get(child.path) is not child or child.rounds != rounds
            if not (is_told or (is_moved and self._moving_case(child.path))):
                return child
            waiting.pop()
        return None

    def _recorded_in(self, look: Look) -> list[str]:
        return [f"{look.path}/{name}" for name in self._index.names(look.path)]

    def _moving_case(self, path: str) -> Case | None:
        """The case that has found where the path has moved to, and waits for its turn."""
        dirty = self._pending.get(path)
        case: Case | None = dirty.case if dirty else None
        return case if case and case.is_chain and case.looks[0].dirty is not dirty else None


def _finds_folder(case: Case, path: str) -> bool:
    return any(look.path == path and look.is_folder for look in case.looks)


def split(looks: list[Look], chains: list[list[Look]]) -> list[Case]:
    """The parts of a group that can each be told alone, in the order in which they are tried."""
    moving = {look for chain in chains for look in chain}
    staying = sorted((look for look in looks if look not in moving), key=lambda look: look.path)
    transient = [look for look in staying if look.is_transient]
    return [
        *([Case(transient)] if transient else []),
        *(Case([look]) for look in staying if look.old is None and not look.is_transient),
        *(Case(chain, is_chain=True) for chain in chains),
        *(Case([look]) for look in reversed(staying) if look.old is not None),
    ]
