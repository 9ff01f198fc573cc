"""Hints from watchdog's stock observer, for systems other than Linux."""

import contextlib
import os
import sys
from collections import deque
from collections.abc import Callable

from watchdog.events import FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver, ObservedWatch

from compsuite.paths.tree import is_within
from compsuite.watcher.hint_source import Source
from compsuite.watcher.hints import Hints

MAX_WAITING_EVENTS = 100_000
_KINDS = ("created", "deleted", "modified", "attrib", "moved", "events_lost")


def _observer() -> BaseObserver:
    if sys.platform != "darwin":
        return Observer()
    from compsuite.watcher.fsevents import MacEmitter

    return BaseObserver(MacEmitter)


class StockSource(Source, FileSystemEventHandler):
    """These systems report no close, so a file settles by its quiet time alone."""

    def __init__(self, hints: Hints) -> None:
        self._hints = hints
        self._waiting: deque[FileSystemEvent] = deque(maxlen=MAX_WAITING_EVENTS)
        self._roots: dict[str, tuple[str, ObservedWatch]] = {}
        self._observer = _observer()
        self._observer.start()

    def on_any_event(self, event: FileSystemEvent) -> None:
        if event.event_type in _KINDS and not event.is_synthetic:
            self._waiting.append(event)

    def start_root(self, root: str) -> None:
        if root not in self._roots and os.path.isdir(root):
            real = os.path.realpath(root)
            self._roots[root] = real, self._observer.schedule(self, real, recursive=True)

    def forget(self, folder: str) -> None:
        if folder in self._roots:
            with contextlib.suppress(KeyError):
                self._observer.unschedule(self._roots.pop(folder)[1])

    def keep_only(self, is_wanted: Callable[[str], bool]) -> None:
        for root in [root for root in self._roots if not is_wanted(root)]:
            self.forget(root)

    def tidy(self, busy: bool) -> None:
        """On macOS a root's emitter ends when the root, or a folder above it, is renamed."""
        alive = {emitter.watch for emitter in self._observer.emitters if emitter.is_alive()}
        for root in [root for root, (_, watch) in self._roots.items() if watch not in alive]:
            self.forget(root)
            self._hints.explorer.explore(root)

    def deliver(self) -> None:
        if len(self._waiting) == MAX_WAITING_EVENTS:
            self._hints.explorer.events_lost("", "events came faster than they could be handled")
        for _ in range(len(self._waiting)):
            self._interpret(self._waiting.popleft())

    def is_alive(self) -> bool:
        return self._observer.is_alive()

    def close(self) -> None:
        self._observer.stop()
        self._observer.join()

    def _interpret(self, event: FileSystemEvent) -> None:
        hints, kind, is_dir = self._hints, event.event_type, event.is_directory
        path = self._under_root(event.src_path)
        if kind == "events_lost":
            hints.explorer.events_lost(path, "the system dropped events")
        elif path in self._roots:
            hints.folder_touched(path)
        elif kind == "created":
            hints.created(path, is_dir)
        elif kind == "deleted":
            # A folder that is moved out of the root is reported as deleted, and its content not at all.
            hints.left(path, is_dir)
        elif kind == "moved":
            hints.left(path, is_dir)
            hints.renamed(path, self._under_root(event.dest_path), is_dir)
        elif kind == "modified" and not is_dir:
            hints.closed(path)
        else:
            hints.touched(path, is_dir)

    def _under_root(self, reported: str | bytes) -> str:
        path = os.fsdecode(reported)
        for root, (real, _) in self._roots.items():
            if is_within(path, real):
                return root + path[len(real) :]
        return path
