"""The recorded state of every watched path."""

from compsuite.paths.patterns import Patterns
from compsuite.paths.tree import PathTree
from compsuite.records.entry import Entry, is_folder, unpack
from compsuite.records.events import Event, packed_entry_of, refreshed
from compsuite.records.record import Record
from compsuite.records.text import get_name


class Index(PathTree[bytes]):
    """Paths and their packed entries."""

    def __init__(self) -> None:
        super().__init__()
        self.unreadable: set[str] = set()

    def entry(self, path: str) -> Entry | None:
        packed = self.get(path)
        return None if packed is None else unpack(packed)

    def apply_event(self, event: Event) -> None:
        path, kind = get_name(event, "path"), event["event"]
        if kind == "deleted":
            self._forget(path)
            return
        if kind == "moved":
            self._forget(get_name(event, "previous_path"))
        self.put(path, packed_entry_of(event))
        if "state" in event and "unreadable" in event["state"]:
            self.unreadable.add(path)
        elif self.unreadable:
            self.unreadable.discard(path)

    def apply_restat(self, record: Record) -> None:
        path = get_name(record, "target")
        if entry := self.entry(path):
            self.put(path, refreshed(entry, record["state"]).pack())

    def forget_below(self, root: str, matching: Patterns | None = None) -> None:
        for path, packed in self.below(root):
            if matching is None or matching.match(path, is_folder(packed)):
                self._forget(path)

    def _forget(self, path: str) -> None:
        self.pop(path)
        self.unreadable.discard(path)
