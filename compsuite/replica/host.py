"""Reading one host's objects: all of them, or only those that are new since a saved reading.

Listing old objects again would cost as much as there is history. So a reading that goes on checks the last
object that it knew at once, and the older ones a part at a time, as the rolling rehash does with files.
"""

import itertools
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import asdict, dataclass, field
from typing import Any

from compsuite.records.replica import history_prefix, parse_key
from compsuite.records.text import abridge, as_text
from compsuite.records.times import now
from compsuite.replica.history import History, Observer, listing_digest
from compsuite.replica.objects import MAX_OBJECT_BYTES, BadObject
from compsuite.replica.store import Store, StoredObject
from compsuite.verify import CheckedCommit

MAX_STRAYS = 20
MAX_KEY_CHARACTERS = 300
READ_AHEAD_OBJECTS = 8
READ_AHEAD_BYTES = 2 << 20
# Only one object is unpacked at a time, which bounds the memory. Threads could not check two at once anyway.
_CHECKING = threading.Lock()


class PastChanged(Exception):
    """An object that an earlier reading knew is not as it was, so the host must be read from its start."""


@dataclass
class Recheck:
    """How far the old objects have been listed again."""

    completed: str = ""
    """When the last pass over all of them ended."""
    key: str = ""
    """The last key of the pass under way, with its history and the digest of that up to the key."""
    history: int = 0
    digest: str = ""
    strays: list[str] = field(default_factory=list)


class HostReader(Observer):
    """A host's histories, as far as they have been read. `saved` gives plain data from which to go on."""

    def __init__(
        self, store: Store, host: str, keys: Sequence[bytes], pool: Executor, saved: Any = None
    ) -> None:
        """`pool` downloads objects ahead of their turn."""
        self._store, self.host, self._keys, self._pool = store, host, keys, pool
        saved = saved or {"histories": {}, "strays": [], "witnesses": [], "recheck": {}}
        self.histories = {int(n): History(host, int(n), keys, it) for n, it in saved["histories"].items()}
        self.strays: list[str] = list(saved["strays"])
        """The first names that no host gives to an object."""
        self.witnesses: list[str] = list(saved["witnesses"])
        """The SEAL lines that an earlier reading had, and that this one has not found again."""
        self.recheck = Recheck(**saved["recheck"])
        self.has_news = not self.histories
        """Whether `read` has found anything that the saved reading lacks."""

    def saved(self) -> dict[str, Any]:
        histories = {str(number): history.saved() for number, history in self.histories.items()}
        lists = {"strays": self.strays, "witnesses": self.witnesses}
        return {"histories": histories, **lists, "recheck": asdict(self.recheck)}

    def seals(self) -> list[str]:
        """The `witnesses` for a reading that starts again from the beginning."""
        last = (history.seen.seal for history in self.histories.values())
        return list(dict.fromkeys([*self.witnesses, *filter(None, last)]))

    @property
    def newest(self) -> History | None:
        """The history that was started last."""
        return self.histories[max(self.histories)] if self.histories else None

    def on_commit(self, history: History, commit: CheckedCommit) -> None:
        if self.witnesses and (line := commit.seal_line.decode()) in self.witnesses:
            self.witnesses.remove(line)

    def read(self, observer: Observer | None = None) -> None:
        """Read the objects that are new. Raises StoreError or PastChanged."""
        if not (known := sorted(self.histories.items())):
            self._add(self._store.objects(f"{self.host}/"), observer or self)
            self.recheck = Recheck(now())
        for number, history in known:
            # The last history's listing runs on into those that were started since.
            prefix = f"{self.host}/" if number == known[-1][0] else history_prefix(self.host, number)
            listing = self._store.objects(prefix, history.last_key)
            if (last := next(listing, None)) is None or listing_digest("", last) != history.seen.stamp:
                raise PastChanged
            self._add(listing, observer or self)

    def list_again(self, most: int) -> None:
        """Compare up to this many old objects with the earlier listing. Raises what `read` does."""
        check = self.recheck
        listing = (it for it in self._store.objects(f"{self.host}/", check.key) if it.key != check.key)
        for stored in itertools.islice(listing, most):
            if (place := parse_key(stored.key)) is None:
                _add_stray(check.strays, stored)
                _add_stray(self.strays, stored)
            elif (history := self.histories.get(place[0])) is None:
                raise PastChanged
            elif place[1] <= history.seen.number:
                check.digest = listing_digest(check.digest if check.history == place[0] else "", stored)
                check.key, check.history = stored.key, place[0]
                if place[1] == history.seen.number and check.digest != history.seen.digest:
                    raise PastChanged
        if next(listing, None) is None:
            self.strays, self.recheck = check.strays, Recheck(now())

    def _add(self, listing: Iterable[StoredObject], observer: Observer) -> None:
        for stored, download in self._with_downloads(listing):
            self.has_news = True
            if (place := parse_key(stored.key)) is None:
                _add_stray(self.strays, stored)
                continue
            if place[0] not in self.histories:
                self.histories[place[0]] = History(self.host, place[0], self._keys)
            history = self.histories[place[0]]
            history.earlier_seals = {it.seen.seal for it in self.histories.values() if it.number < place[0]}
            content = download.result() if download else self._content(stored)
            with _CHECKING:
                history.add(place[1], stored, content, observer)

    def _with_downloads(
        self, listing: Iterable[StoredObject]
    ) -> Iterator[tuple[StoredObject, Future[bytes | BadObject] | None]]:
        """Each object, with its download if that was started early. A request mostly waits for its answer."""
        ahead: deque[tuple[StoredObject, Future[bytes | BadObject] | None]] = deque()
        for stored in listing:
            is_early = self._store.is_remote and stored.size <= READ_AHEAD_BYTES // READ_AHEAD_OBJECTS
            is_early &= parse_key(stored.key) is not None
            ahead.append((stored, self._pool.submit(self._content, stored) if is_early else None))
            if len(ahead) > READ_AHEAD_OBJECTS:
                yield ahead.popleft()
        yield from ahead

    def _content(self, stored: StoredObject) -> bytes | BadObject:
        if stored.size > MAX_OBJECT_BYTES:
            return BadObject(f"it has {stored.size:,} bytes, and the limit is {MAX_OBJECT_BYTES >> 20} MiB")
        return self._store.get(stored.key, stored.size + 1, stored.version) if stored.is_readable else b""


def _add_stray(strays: list[str], stored: StoredObject) -> None:
    if len(strays) < MAX_STRAYS and (key := abridge(as_text(stored.key), MAX_KEY_CHARACTERS)) not in strays:
        strays.append(key)
