"""Getting a walk's folders listed by the workers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from compsuite.state.index import Index
from compsuite.watcher.hint_source import Source
from compsuite.watcher.pending_queue import Pending
from compsuite.watcher.pool import CORES, Lane, Pool
from compsuite.watcher.volumes import Volumes
from compsuite.watcher.walk import Walk
from compsuite.watcher.worker import protocol as p

FOLDERS_PER_JOB = 64


@dataclass
class Listings:
    pool: Pool
    volumes: Volumes
    index: Index
    pending: Pending
    source: Source
    is_paused: Callable[[Walk, bool], bool]
    """Whether a walk must wait with its next job, or with True, even in the midst of one."""
    on_watch_error: Callable[[str, int], None]

    def dispatch(self, walks: list[Walk]) -> None:
        """The walks take turns, and each gets one worker before any gets a second."""
        for most in (1, CORES):
            for walk in sorted(walks, key=lambda walk: walk.heard):
                if walk.is_listing:
                    self._dispatch(walk, most)

    def _dispatch(self, walk: Walk, most: int) -> None:
        work = "new folders" if walk.source == "event" else "first pass" if walk.is_streaming else "pass"
        share = CORES if work == "pass" else 1
        for volume, queue in list(walk.todo.items()):
            lane = self.volumes.lane(work, walk.root, volume)
            while queue and not self.is_paused(walk, False) and self.pool.has_room(lane, min(most, share)):
                folders = walk.take(volume, min(FOLDERS_PER_JOB, -(-len(queue) // share)))
                mask = self.source.folder_mask if walk.has_events else None
                walk.jobs += 1
                walk.heard = self.pending.now
                # A worker does not know which folders are ignored.
                mounts = None if self.volumes.ignore else self.volumes.mounts_below(walk.root)
                request = p.LIST, self.volumes.target(walk.root, volume), (folders, mask, mounts)
                self.pool.submit(_ListJob(self, walk, lane, folders), request)


class _ListJob:
    def __init__(self, listings: Listings, walk: Walk, lane: Lane, folders: list[str]) -> None:
        self.lane = lane
        self._listings = listings
        self._walk = walk
        self._folders = folders
        self._started = listings.pending.now
        self._moment = listings.source.moment()
        # Of the folder whose pieces are coming in.
        self._fields: tuple[Any, ...] | None = None
        self._unseen: set[str] = set()
        self._subfolders: set[str] = set()

    def is_paused(self) -> bool:
        return self._listings.is_paused(self._walk, True)

    def receive(self, tag: int, payload: Any) -> None:
        walk, listings = self._walk, self._listings
        walk.heard = listings.pending.now
        if tag == p.PART:
            for piece in payload if walk.root in listings.volumes.roots else ():
                self._take(*piece)
            return
        walk.jobs -= 1
        if tag == p.DONE:
            again = self._folders[payload:]
        elif listings.volumes.judge(self.lane.volume, tag, payload, self._started, listings.pending.now):
            again = self._folders
        else:
            again = []
            walk.take(self.lane.volume, len(walk.todo[self.lane.volume]))
            walk.is_spoiled |= self.lane.volume == walk.root
        for folder in reversed(again):
            walk.add(folder, first=True)

    def _take(
        self,
        folder: str,
        head: Any,
        signatures: dict[str, bytes],
        subfolders: list[str],
        linked: list[str],
        end: Any,
    ) -> None:
        walk = self._walk
        if head is not None:
            self._begin(folder, head[0], head[1], listed=end is None or end[0] == 0)
        self._unseen.difference_update(signatures, subfolders)
        self._subfolders.update(subfolders)
        walk.compare_names(folder, signatures, subfolders)
        if linked and walk.has_events:
            walk.linked += (f"{folder}/{name}" for name in linked)
        if end is None:
            return
        if end[0] == 0:
            walk.end_folder(folder, self._unseen, self._subfolders)
        elif folder == self.lane.volume:
            self._listings.volumes.lose(folder, f"it cannot be listed: {end[1]}")
            walk.is_spoiled |= folder == walk.root
        else:
            walk.fail_folder(folder, self._fields, *end)
        self._fields, self._unseen, self._subfolders = None, set(), set()

    def _begin(self, folder: str, fields: tuple[Any, ...], watch: int | None, listed: bool) -> None:
        listings = self._listings
        if folder not in self._folders:
            self._walk.withdraw(self.lane.volume, folder)
        self._fields, self._unseen = fields, set(listings.index.names(folder))
        if listed:
            if folder == self.lane.volume:
                listings.volumes.restore(folder)
            # Before its content, so that a folder becomes dirty first and is told first.
            self._walk.compare_folder(folder, fields, readable=True)
        if watch is not None and watch < 0:
            listings.on_watch_error(self._walk.root, -watch)
        elif watch is not None:
            listings.source.register(folder, watch, self._moment)
