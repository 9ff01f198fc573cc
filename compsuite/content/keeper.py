"""Follows the selected files' events, and decides which versions are kept and which are current."""

import time
from collections import Counter
from collections.abc import Container
from typing import NamedTuple

from compsuite.content.records import keep_records, retire_records
from compsuite.content.selection import Selection
from compsuite.content.store import ContentStore
from compsuite.content.warnings import NotKeptWarnings
from compsuite.records.entry import is_folder, unpack
from compsuite.records.fields import Event, Record
from compsuite.records.text import get_name
from compsuite.services import ServiceContext
from compsuite.state.content import ERASE_NOW
from compsuite.watcher.worker.versions import KeepRequest, StagedVersion

MAX_VERSIONS = 500_000
# A staged version for which no event has come after this long is discarded.
MAX_OFFER_SECONDS = 60


class _Offer(NamedTuple):
    """A `StagedVersion` that waits for its event, and the time at which it came."""

    path: str
    version: str
    size: int
    name: str | None
    problem: str | None
    since: float


class Keeper:
    """Decides which staged versions are kept. It is the watcher's `VersionReceiver`.

    All that it holds follows from the index and the state, and `survey` builds it at a start or a reload.
    """

    def __init__(self, context: ServiceContext, store: ContentStore) -> None:
        self.selection = Selection(context.config.content, context.config.root_set)
        self.current: dict[str, str] = {}
        """The recorded hash of each selected file."""
        self.holders: Counter[str] = Counter()
        """For each of those hashes, how many of the files have it."""
        self.warnings = NotKeptWarnings(context)
        self._context = context
        self._kept = context.state.content
        self._store = store
        self._offers: dict[str, _Offer] = {}
        """By path. A later read of a path replaces the earlier one."""
        self._lacking: dict[str, int] = {}
        """The size of each file whose current version should be kept, but may be missing from the store."""
        self._to_read: list[str] = []
        # What has happened since the last `_settle`.
        self._offered: list[str] = []
        self._claimed: dict[str, _Offer] = {}
        self._touched: dict[str, None] = {}
        self._unwanted: list[str] = []

    # What the watcher calls.

    def request_for(self, paths: list[str]) -> KeepRequest | None:
        kept, wanted = self._kept, dict[str, str | None]()
        for path in paths:
            if (version := self.current.get(path)) is not None:
                wanted[path] = version if version in kept.sizes or version in kept.forgotten else None
            elif self.selection.selects(path):
                wanted[path] = None
        if not wanted:
            return None
        self._store.prepare(create=True)
        context, named = self._context, self.selection.named_exactly(wanted)
        return KeepRequest(
            self._store.path, context.config.content.max_size, wanted, named, context.secret_hashes
        )

    def receive(self, versions: list[StagedVersion]) -> None:
        now = self._context.clock()
        for staged in versions:
            if earlier := self._offers.get(path := staged[0]):
                self._drop(earlier)
            self._offers[path] = _Offer(*staged, now)
            self._offered.append(path)

    # What the service calls.

    def follow(self, records: list[Record]) -> None:
        """Take the records of the next commit, and add those about the versions that its events bring."""
        for record in records:
            if record["verb"] == "CLASSIFY" and record["event"]["event"] != "system":
                self._follow_event(record["event"])
        for path in self._offered:
            # A file that was only read again has no event.
            if (offer := self._offers.get(path)) and offer.version == self.current.get(path):
                self._claim(self._offers.pop(path), is_new=False)
        self._offered.clear()
        self._settle()

    def survey(self) -> None:
        """Apply the config in force to the whole index. Files that are newly selected are to be read."""
        config = self._context.config
        self.selection = Selection(config.content, config.root_set)
        self.current, self.holders, self._lacking = {}, Counter(), {}
        self.warnings.end_for_all_files()
        for path, packed in self._context.state.index.below("") if self.selection else ():
            if (
                not is_folder(packed)
                and self.selection.selects(path)
                and (entry := unpack(packed)).type == "file"
            ):
                self._add_file(
                    path, entry.sha256.hex() if entry.sha256 else None, entry.size, entry.unreadable
                )
        self._to_read.clear()
        self._touched = dict.fromkeys([*self._kept.sizes, *self._kept.forgotten])
        self._settle()
        self.retry()

    def retry(self) -> bool:
        """Request a read of each file whose current version is missing from the store and would fit.

        Return whether any version is missing.
        """
        self._lacking = {path: size for path, size in self._lacking.items() if self._is_lacking(path)}
        if not self._lacking:
            return False
        fitting = self._fitting({self.current[path]: size for path, size in self._lacking.items()})
        for path in self._lacking:
            if self.current[path] in fitting:
                self._to_read.append(path)
            else:
                self.warnings.store_is_full(path)
        self.warnings.record()
        return True

    def note_lost(self, sizes: dict[str, int], problem: str | None) -> None:
        """Note that these versions are gone from the store, because of `problem` or else for lack of room.

        A Warning is raised if a file still has one of them.
        """
        for path in [path for path, version in self.current.items() if version in sizes]:
            self._lacking[path] = sizes[self.current[path]]
            if problem:
                self.warnings.cannot_write(path, problem)
            else:
                self.warnings.store_is_full(path)
        self.warnings.record()

    def take_paths_to_read(self) -> list[str]:
        paths, self._to_read = self._to_read, []
        return paths

    def tidy(self) -> None:
        """Discard the staged versions whose events have not come, and end a report that no longer holds."""
        oldest = self._context.clock() - MAX_OFFER_SECONDS
        self._drop_offers([path for path, offer in self._offers.items() if offer.since < oldest])
        if self.warnings.is_store_reported and not any(map(self._is_lacking, self._lacking)):
            self.warnings.end_for_store()
            self.warnings.record()

    def drop_offers_of(self, path: str, versions: Container[str]) -> None:
        self._drop_offers(
            [it.path for it in self._offers.values() if it.path == path or it.version in versions]
        )

    # One event.

    def _follow_event(self, event: Event) -> None:
        path, kind = get_name(event, "path"), event["event"]
        is_selected = path in self.current or self.selection.selects(path)
        if kind == "moved":
            self.warnings.follow_move(earlier := get_name(event, "previous_path"), path)
            self._remove_file(earlier)
        before = self._remove_file(path)
        if kind == "deleted" or event["type"] != "file" or "transient" in event:
            return
        version = event["sha256"]
        if is_selected:
            is_new = kind != "moved" and version != before
            self._add_file(path, version, event["size"] or 0, "error" in event, is_new)
        elif version in self._kept.sizes and (kind == "moved" or "via" in event):
            # It was kept under a harmless name, which has now turned out to be that of a temporary file.
            self._unwanted += [version] if version and self.selection.is_sensitive(path) else []

    def _remove_file(self, path: str) -> str | None:
        """Take out what was known of a path, and return the hash that it had."""
        self.warnings.end(path)
        if (version := self.current.pop(path, None)) is not None:
            self._lacking.pop(path, None)
            self._touched[version] = None
            if (count := self.holders.pop(version)) > 1:
                self.holders[version] = count - 1
        return version

    def _add_file(
        self, path: str, version: str | None, size: int, is_unreadable: bool, is_new: bool = False
    ) -> None:
        """Note a selected file. It `is_new` if it has just got this content, not only a name or a mode."""
        if version is None:
            if not is_unreadable:
                self.warnings.too_large(path, size)
            return
        self.current[path] = version
        self.holders[version] = self.holders.get(version, 0) + 1
        self._touched[version] = None
        if (offer := self._offers.get(path)) and offer.version == version:
            self._claim(self._offers.pop(path), is_new)
        elif version in self._kept.sizes or version in self._kept.forgotten or is_unreadable:
            return
        elif size > self._context.config.content.max_size:
            self.warnings.too_large(path, size)
        else:
            self._lacking[path] = size
            self._to_read.append(path)

    def _claim(self, offer: _Offer, is_new: bool) -> None:
        """Decide whether to keep a staged version, now that its file is recorded with that hash."""
        path, version, kept = offer.path, offer.version, self._kept
        self._lacking.pop(path, None)
        if version in kept.sizes:
            if offer.name and not self._store.has(version):
                self._store.add(version, offer.name)
                return
        elif version in self._claimed or (version in kept.forgotten and not is_new):
            pass
        elif offer.name:
            self._claimed[version] = offer
            return
        elif offer.problem:
            self._lacking[path] = offer.size
            self.warnings.cannot_write(path, offer.problem)
        self._drop(offer)

    # The end of a batch of events.

    def _settle(self) -> None:
        """Record which versions have become current or retired, and keep the claimed ones that fit."""
        if self._touched or self._claimed:
            kept, holders = self._kept, self.holders
            again = [it for it in self._touched if it in kept.retired and it in holders]
            self._context.record(
                *keep_records({it: kept.sizes[it] for it in again if it not in kept.forgotten})
            )
            self._context.record(
                *retire_records([it for it in self._unwanted if it not in holders], ERASE_NOW)
            )
            self._retire([it for it in self._touched if it not in holders])
            self._retire([it for it in self._admit() if it not in holders])
            self._touched, self._claimed = {}, {}
        self._unwanted.clear()
        self.warnings.record()

    def _retire(self, versions: list[str]) -> None:
        kept = self._kept
        due = [it for it in versions if (it in kept.sizes and it not in kept.retired) or it in kept.forgotten]
        self._context.record(*retire_records(due, int(time.time())))

    def _admit(self) -> dict[str, int]:
        """Keep the claimed versions that fit, and return their sizes."""
        admitted = self._fitting({version: offer.size for version, offer in self._claimed.items()})
        for version, offer in self._claimed.items():
            if offer.name and version in admitted:
                self._store.add(version, offer.name)
                continue
            self._drop(offer)
            self.warnings.store_is_full(offer.path)
            if self.current.get(offer.path) == version:
                self._lacking[offer.path] = offer.size
        self._context.record(*keep_records(admitted))
        return admitted

    def _fitting(self, sizes: dict[str, int]) -> dict[str, int]:
        """Those of the versions for which there is room beside the current ones. Retired ones give way."""
        kept, fitting = self._kept, dict[str, int]()
        room = self._context.config.content.max_total - (kept.total_bytes - kept.retired_bytes)
        places = MAX_VERSIONS - (len(kept.sizes) - len(kept.retired))
        for version, size in sizes.items():
            if size <= room and len(fitting) < places:
                fitting[version] = size
                room -= size
        return fitting

    def _is_lacking(self, path: str) -> bool:
        """Whether a path in `_lacking` still is. Another file may have brought its version meanwhile."""
        return self.current[path] not in self._kept.sizes and self.current[path] not in self._kept.forgotten

    def _drop_offers(self, paths: list[str]) -> None:
        for path in paths:
            self._drop(self._offers.pop(path))

    def _drop(self, offer: _Offer) -> None:
        self._store.discard([offer.name] if offer.name else [])
