"""The files that are written whole, each against its latest WRITE record."""

from collections import Counter
from typing import NamedTuple

from compsuite.verify import names
from compsuite.verify.commits import Commit
from compsuite.verify.folder import Absent, Digest, Folder, Unusable
from compsuite.verify.records import Record
from compsuite.verify.report import Criterion, Failure, Report


class Whole(NamedTuple):
    wanted: Digest
    place: str
    in_period: bool
    before: Digest | None = None
    """What the file holds until the staged one replaces it."""


class Wholes:
    """Reflections run to millions, so they are checked as they pass and only counted. The rest are kept."""

    def __init__(self, folder: Folder, report: Report, pruned_day: str) -> None:
        self._folder, self._report, self._pruned_day = folder, report, pruned_day
        self.latest: dict[str, Whole] = {}
        self.newest: set[str] = set()
        """The files of the newest commit, which may not be in place yet."""
        self.prunes: list[Record] = []
        """The latest two: the later one may not have been carried out yet."""
        self.pruning = False
        self.reflections: Counter[str] = Counter()
        """How many were checked and are there, by the date in their names."""
        self.ledgers: dict[str, set[str]] = {}
        """The ledger days that hold their WRITE records, by the same date."""
        self.last_number = 0
        self.keep_all = False

    def settle(self) -> None:
        """Another commit was begun, so the earlier ones' files must be in place."""
        for name in self.newest:
            match, day = names.REFLECTION.fullmatch(name), names.day_of(name)
            # One that is dated within the pruned days may be retired by a RETAIN record still to come.
            if match and day and day > self._pruned_day and not self.keep_all and name in self.latest:
                if failure := self.compare(name, self.latest.pop(name)):
                    self._report.add(failure)
                if not failure or self._folder.stat(name):
                    self.reflections[day] += 1
                self.last_number = max(self.last_number, int(match["number"]))
        self.newest, self.pruning = set(), False

    def take(self, commit: Commit, *, in_period: bool) -> None:
        for line, _, write in commit.writes():
            name = write["target"]
            if write.get("offset") is None and names.stays_inside(name):
                earlier = self.latest.get(name)
                wanted = Digest(write["sha256"], write["bytes"])
                place = f"{commit.file}:{line}"
                self.latest[name] = Whole(wanted, place, in_period, earlier.wanted if earlier else None)
                self.newest.add(name)
                if day := names.day_of(name):
                    self.ledgers.setdefault(day, set()).add(commit.day)
        for _, _, record in commit.by_verb["RETAIN"]:
            if record.get("detail") == "prune":
                self.prunes, self.pruning = [*self.prunes[-1:], record], True
                for name in [name for name in self.latest if names.is_retired(name, record["day"])]:
                    del self.latest[name]

    def compare(self, name: str, whole: Whole) -> Failure | None:
        found = self._content(name, whole.wanted)
        if found == whole.wanted:
            return None
        return Failure(Criterion.BYTES, name, 1, f"{whole.wanted} ({whole.place})", str(found))

    def is_staged(self, name: str, whole: Whole) -> bool:
        """Whether only the rename is left to do."""
        if name not in self.newest or self._content(name + names.STAGED, whole.wanted) != whole.wanted:
            return False
        found = self._content(name, whole.before or whole.wanted)
        return found == whole.before or isinstance(found, Absent)

    def _content(self, name: str, wanted: Digest) -> Digest | Unusable:
        try:
            found = self._folder.digest(name, wanted.size + 1)
        except Unusable as error:
            return error
        return Unusable(f"more than {wanted.size} bytes") if found.size > wanted.size else found
