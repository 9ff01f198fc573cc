"""Hints from inotify.

A folder that leaves a name loses its watches; a folder that arrives is watched first and listed second.
Workers add the watches, so an event can come before its watch is registered. It is then kept for later.
A watch is on an inode, and so its events go to each name that the folder or the file has in the roots.
"""

import contextlib
from collections import deque
from collections.abc import Callable
from typing import Any

from inotify_simple import flags, parse_events
from watchdog.events import FileSystemEventHandler
from watchdog.observers.api import BaseObserver

from compsuite.paths.tree import PathTree, is_within
from compsuite.watcher.hint_source import Source
from compsuite.watcher.hints import Hints
from compsuite.watcher.inotify_reader import Inbox, LinuxEmitter
from compsuite.watcher.worker.protocol import IN_CLOSE_NOWRITE, IN_OPEN

MAX_KEPT_EVENTS = 50_000
MAX_RENAME_HALVES = 4096
MAX_DEPARTURES = 1024
ADRIFT_TIDIES = 30

MODIFY, CLOSE_WRITE, ATTRIB = int(flags.MODIFY), int(flags.CLOSE_WRITE), int(flags.ATTRIB)
CREATE, DELETE, ISDIR = int(flags.CREATE), int(flags.DELETE), int(flags.ISDIR)
MOVED_FROM, MOVED_TO, MOVE_SELF = int(flags.MOVED_FROM), int(flags.MOVED_TO), int(flags.MOVE_SELF)
IGNORED, OVERFLOW = int(flags.IGNORED), int(flags.Q_OVERFLOW)
# No open and no read-close, or our own hashing would feed back.
FILE_MASK = MODIFY | CLOSE_WRITE | ATTRIB
_NAME_CHANGES = CREATE | DELETE | MOVED_FROM | MOVED_TO
FOLDER_MASK = FILE_MASK | _NAME_CHANGES | MOVE_SELF | int(flags.EXCL_UNLINK | flags.ONLYDIR)
_TOO_FAST = "events came faster than they could be handled"


class InotifySource(Source):
    def __init__(self, hints: Hints) -> None:
        self._hints = hints
        self._inbox = Inbox()
        self.wake_fd = self._inbox.wake_fd
        self.shared_fds = (self._inbox.inotify.fileno(),)
        self.folder_mask, self.file_mask = FOLDER_MASK, FILE_MASK
        self._paths: dict[int, list[str]] = {}
        self._watches: PathTree[int] = PathTree()
        self._file_watches: PathTree[int] = PathTree()
        self._adrift: dict[int, list[Any]] = {}
        """Watches with no name, and the events that they gave."""
        self._overflown: set[int] = set()
        """Those of them that gave more events than could be kept."""
        self._kept = 0
        self._tidies = 0
        self._halves: dict[int, list[str]] = {}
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
        if self._watches.get(folder) == watch:
            return
        missed = self._moment - since
        if missed > MAX_DEPARTURES:
            self._hints.explorer.explore(folder)
        if missed > MAX_DEPARTURES or any(is_within(folder, self._departures[-1 - n]) for n in range(missed)):
            # The name may belong to another folder by now. Wherever this one went, it is listed there.
            if watch not in self._paths:
                self._adrift.setdefault(watch, [])
            return
        # On one volume a folder has one name. Through a bind mount it has more.
        for other in list(self._paths.get(watch, ())):
            if self._hints.is_same_volume(other, folder):
                self._unregister(self._watches, other)
        self._register(self._watches, folder, watch)

    def register_file(self, path: str, watch: int | None) -> int:
        if watch is None:
            self._unregister(self._file_watches, path)
            return 0
        if self._file_watches.get(path) != watch:
            self._register(self._file_watches, path, watch)
        return len(self._paths.get(watch, ()))

    def is_watching_file(self, path: str) -> bool:
        return self._file_watches.get(path) is not None

    def watched_files(self) -> int:
        return len(self._file_watches)

    def forget(self, folder: str) -> None:
        self._departures.append(folder)
        self._moment += 1
        for watches in (self._watches, self._file_watches):
            self._unregister(watches, folder)
            for path, _ in watches.below(folder):
                self._unregister(watches, path)

    def keep_only(self, is_wanted: Callable[[str], bool]) -> None:
        for folder, _ in self._watches.below(""):
            if not is_wanted(folder):
                self.forget(folder)

    def deliver(self) -> None:
        data, overflowed = self._inbox.take()
        self._interpret(parse_events(data))
        if overflowed:
            self._hints.explorer.events_lost(self._last_folder, _TOO_FAST)

    def tidy(self, busy: bool) -> None:
        """Remove the watches that no worker has claimed: their folders have left the roots."""
        self._tidies = self._tidies + 1 if self._adrift else 0
        if busy and self._tidies <= ADRIFT_TIDIES:
            return
        if busy:
            self.stop()
        for watch in self._adrift:
            with contextlib.suppress(OSError):
                self._inbox.inotify.rm_watch(watch)
        self._adrift, self._overflown, self._kept, self._tidies = {}, set(), 0, 0

    def stop(self) -> None:
        """Only a name that came and went leaves nothing for a scan to find."""
        if self._overflown or any(event.mask & DELETE for kept in self._adrift.values() for event in kept):
            self._hints.explorer.events_lost(self._last_folder, "events came from folders not listed yet")

    def is_alive(self) -> bool:
        return all(emitter.is_alive() for emitter in self._observer.emitters)

    def close(self) -> None:
        self._observer.stop()
        self._observer.join()
        self._inbox.close()

    def _register(self, watches: PathTree[int], path: str, watch: int) -> None:
        self._unregister(watches, path)
        self._paths.setdefault(watch, []).append(path)
        watches.put(path, watch)
        kept = self._adrift.pop(watch, [])
        self._kept -= len(kept)
        self._interpret(kept)
        if watch in self._overflown:
            self._overflown.remove(watch)
            self._hints.explorer.events_lost(path, _TOO_FAST)

    def _unregister(self, watches: PathTree[int], path: str) -> None:
        if (watch := watches.pop(path)) is not None:
            self._paths[watch].remove(path)
            if not self._paths[watch]:
                del self._paths[watch]
                self._adrift[watch] = []

    def _interpret(self, events: list[Any]) -> None:
        for event in events:
            watch, mask, cookie, name = event
            folders = self._paths.get(watch)
            if folders is None or not name:
                self._about_watch(list(folders or ()), event)
                continue
            self._last_folder, is_dir = folders[0], bool(mask & ISDIR)
            paths = [f"{folder}/{name}" for folder in folders]
            if mask & _NAME_CHANGES and self._file_watches:
                for path in paths:
                    self._unregister(self._file_watches, path)
            if mask & (MOVED_FROM | MOVED_TO):
                self._half_rename(paths, is_dir, cookie, bool(mask & MOVED_FROM))
            else:
                for path in paths:
                    self._hint(path, mask, is_dir)

    def _hint(self, path: str, mask: int, is_dir: bool) -> None:
        if mask & CLOSE_WRITE:
            self._hints.closed(path)
        elif mask & MODIFY and not is_dir:
            self._hints.written(path)
        elif mask & CREATE:
            self._hints.created(path, is_dir, opened=True)
        elif mask & DELETE:
            self._hints.removed(path, is_dir)
        elif mask & (IN_OPEN | IN_CLOSE_NOWRITE):
            self._hints.opened(path, 1 if mask & IN_OPEN else -1)
        else:
            self._hints.touched(path, is_dir)

    def _about_watch(self, paths: list[str], event: Any) -> None:
        """An event about what is watched itself, or from a watch that has no name yet."""
        watch, mask, _, _ = event
        if mask & OVERFLOW:
            why = "the kernel's event queue overflowed (sysctl fs.inotify.max_queued_events)"
            self._hints.explorer.events_lost(self._last_folder, why)
        elif not paths:
            self._keep(event)
        for path in paths:
            if self._file_watches.get(path) == watch:
                if mask & IGNORED:
                    self._unregister(self._file_watches, path)
                self._hint(path, mask, False)
            elif mask & (MOVE_SELF | IGNORED):
                # Deleted, unmounted, or moved with no word from its parent: see what has the name now.
                self.forget(path)
                self._hints.explorer.explore(path)
            elif mask & ATTRIB:
                self._hints.folder_touched(path)

    def _keep(self, event: Any) -> None:
        kept = self._adrift.setdefault(event.wd, [])
        if self._kept >= MAX_KEPT_EVENTS and not event.mask & IGNORED:
            self._overflown.add(event.wd)
        elif not event.mask & MOVE_SELF:
            kept.append(event)
            self._kept += 1

    def _half_rename(self, paths: list[str], is_dir: bool, cookie: int, is_first: bool) -> None:
        """The paths are one name, as each mount of its folder spells it."""
        hints = self._hints
        for path in paths:
            if is_dir:
                self.forget(path)
            if is_first:
                hints.left(path, is_dir)
        others = self._halves.pop(cookie, None)
        if others is None:
            self._halves[cookie] = paths
            if len(self._halves) > MAX_RENAME_HALVES:
                del self._halves[next(iter(self._halves))]
            if is_first:
                return
        # The halves come in the wrong order when the first was kept for a watch not yet registered.
        olds, news = (paths, others or []) if is_first else (others or [], paths)
        for new in news:
            pairs = (old for old in olds if len(olds) == len(news) == 1 or hints.is_same_volume(old, new))
            if (old := next(pairs, None)) is not None:
                hints.renamed(old, new, is_dir)
            elif not is_first:
                hints.created(new, is_dir)
