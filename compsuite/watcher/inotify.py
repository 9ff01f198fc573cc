"""Hints from inotify.

A folder that leaves a name loses its watches; a folder that arrives is watched first and listed second.
Workers add the watches, so an event can come before its watch is registered. It is then kept for later.
"""

import contextlib
from collections import deque
from typing import Any

from inotify_simple import flags, parse_events
from watchdog.events import FileSystemEventHandler
from watchdog.observers.api import BaseObserver

from compsuite.paths.tree import PathTree, is_within
from compsuite.watcher.emitter import Inbox, LinuxEmitter
from compsuite.watcher.hints import Hints
from compsuite.watcher.sources import Source

MAX_KEPT_EVENTS = 50_000
MAX_RENAME_HALVES = 4096
MAX_DEPARTURES = 1024
ADRIFT_TIDIES = 30

MODIFY, CLOSE_WRITE, ATTRIB = int(flags.MODIFY), int(flags.CLOSE_WRITE), int(flags.ATTRIB)
CREATE, DELETE, ISDIR = int(flags.CREATE), int(flags.DELETE), int(flags.ISDIR)
MOVED_FROM, MOVED_TO, MOVE_SELF = int(flags.MOVED_FROM), int(flags.MOVED_TO), int(flags.MOVE_SELF)
IGNORED, OVERFLOW = int(flags.IGNORED), int(flags.Q_OVERFLOW)
# No open and no read-close, or our own hashing would feed back.
MASK = MODIFY | CLOSE_WRITE | ATTRIB | CREATE | DELETE | MOVED_FROM | MOVED_TO | MOVE_SELF
MASK |= int(flags.EXCL_UNLINK | flags.ONLYDIR)


class InotifySource(Source):
    def __init__(self, hints: Hints) -> None:
        self._hints = hints
        self._inbox = Inbox()
        self.wake_fd = self._inbox.wake_fd
        self.watch_request = self._inbox.inotify.fileno(), MASK
        self._folders: dict[int, str] = {}
        self._watches: PathTree[int] = PathTree()
        self._adrift: dict[int, list[Any]] = {}
        """Watches with no folder, and the events that they gave."""
        self._kept = 0
        self._tidies = 0
        self._halves: dict[int, str] = {}
        self._departures: deque[str] = deque(maxlen=MAX_DEPARTURES)
        self._moment = 0
        self._last_folder = ""
        # One instance serves all roots, so that the two halves of a move between them come in order.
        self._observer = BaseObserver(LinuxEmitter, timeout=0.2, inbox=self._inbox)
        self._observer.schedule(FileSystemEventHandler(), "/")
        self._observer.start()

    def moment(self) -> int:
        return self._moment

    def register(self, folder: str, watch: int, since: int) -> None:
        if self._folders.get(watch) == folder:
            return
        missed = self._moment - since
        if missed > MAX_DEPARTURES:
            self._hints.explorer.explore(folder)
        if missed > MAX_DEPARTURES or any(is_within(folder, self._departures[-1 - n]) for n in range(missed)):
            # The name may belong to another folder by now. Wherever this one went, it is listed there.
            if watch not in self._folders:
                self._adrift.setdefault(watch, [])
            return
        self._unregister(folder)
        if watch in self._folders:
            self._unregister(self._folders[watch])
        self._folders[watch] = folder
        self._watches.put(folder, watch)
        kept = self._adrift.pop(watch, [])
        self._kept -= len(kept)
        self._interpret(kept)

    def forget(self, folder: str) -> None:
        self._departures.append(folder)
        self._moment += 1
        self._unregister(folder)
        for path, _ in self._watches.below(folder):
            self._unregister(path)

    def deliver(self) -> None:
        data, overflowed = self._inbox.take()
        self._interpret(parse_events(data))
        if overflowed:
            self._hints.explorer.events_lost(
                self._last_folder, "events came faster than they could be handled"
            )

    def tidy(self, listing: bool) -> None:
        """Remove the watches that no listing has claimed: their folders have left the roots."""
        self._tidies = self._tidies + 1 if self._adrift else 0
        if not listing or self._tidies > ADRIFT_TIDIES:
            for watch in self._adrift:
                with contextlib.suppress(OSError):
                    self._inbox.inotify.rm_watch(watch)
            self._adrift, self._kept, self._tidies = {}, 0, 0

    def is_alive(self) -> bool:
        return all(emitter.is_alive() for emitter in self._observer.emitters)

    def close(self) -> None:
        self._observer.stop()
        self._observer.join()
        self._inbox.close()

    def _unregister(self, folder: str) -> None:
        if (watch := self._watches.pop(folder)) is not None:
            del self._folders[watch]
            self._adrift[watch] = []

    def _interpret(self, events: list[Any]) -> None:
        hints = self._hints
        for event in events:
            watch, mask, cookie, name = event
            folder = self._folders.get(watch)
            if folder is None or not name:
                self._about_watch(folder, event)
                continue
            self._last_folder = folder
            path, is_dir = f"{folder}/{name}", bool(mask & ISDIR)
            if mask & CLOSE_WRITE:
                hints.closed(path)
            elif mask & MODIFY and not is_dir:
                hints.written(path)
            elif mask & CREATE:
                hints.created(path, is_dir, opened=True)
            elif mask & DELETE:
                hints.removed(path, is_dir)
            elif mask & (MOVED_FROM | MOVED_TO):
                self._half_rename(path, is_dir, cookie, bool(mask & MOVED_FROM))
            else:
                hints.touched(path, is_dir)

    def _about_watch(self, folder: str | None, event: Any) -> None:
        watch, mask, _, _ = event
        if mask & OVERFLOW:
            why = "the kernel's event queue overflowed (sysctl fs.inotify.max_queued_events)"
            self._hints.explorer.events_lost(self._last_folder, why)
        elif folder is None:
            kept = self._adrift.setdefault(watch, [])
            if mask & IGNORED or (self._kept < MAX_KEPT_EVENTS and not mask & MOVE_SELF):
                kept.append(event)
                self._kept += 1
        elif mask & (MOVE_SELF | IGNORED):
            # Deleted, unmounted, or moved with no word from its parent: see what has the name now.
            self.forget(folder)
            self._hints.explorer.explore(folder)

    def _half_rename(self, path: str, is_dir: bool, cookie: int, is_first: bool) -> None:
        if is_dir:
            self.forget(path)
        if is_first:
            self._hints.left(path, is_dir)
        other = self._halves.pop(cookie, None)
        if other is not None:
            # The halves come in the wrong order when the first was kept for a watch not yet registered.
            old, new = (path, other) if is_first else (other, path)
            self._hints.renamed(old, new, is_dir)
            return
        self._halves[cookie] = path
        if len(self._halves) > MAX_RENAME_HALVES:
            del self._halves[next(iter(self._halves))]
        if not is_first:
            self._hints.created(path, is_dir)
