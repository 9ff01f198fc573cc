"""Takes hints from watchdog's own observer, on systems other than Linux."""

import contextlib
import os
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

from watchdog.events import FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver, ObservedWatch

from compsuite.paths.tree import is_within
from compsuite.watcher.hint_source import HintSource
from compsuite.watcher.hints import HintHandler

MAX_WAITING_EVENTS = 100_000
_KINDS = ("created", "deleted", "modified", "attrib", "moved", "events_lost")


def _new_observer() -> BaseObserver:
    if sys.platform != "darwin":
        return Observer()
    # These can be imported only on macOS.
    from watchdog.events import EventsLostEvent
    from watchdog.observers.fsevents import FSEventsEmitter

    class MacEmitter(FSEventsEmitter):
        """watchdog's emitter for macOS, extended to report that the system has dropped events."""

        def queue_events(self, timeout: float, events: list[Any]) -> None:
            if any(it.must_scan_subdirs or it.is_kernel_dropped or it.is_user_dropped for it in events):
                self.queue_event(EventsLostEvent(self.watch.path))
            super().queue_events(timeout, events)

    return BaseObserver(MacEmitter)


class ObserverSource(HintSource, FileSystemEventHandler):
    """Watches each root recursively. These systems report no close, so a file settles by being quiet."""

    def __init__(self, hints: HintHandler) -> None:
        self._hints = hints
        self._waiting: deque[FileSystemEvent] = deque(maxlen=MAX_WAITING_EVENTS)
        self._roots: dict[str, tuple[str, ObservedWatch]] = {}
        """By watched root: its real path, under which events are reported, and its watch."""
        self._observer = _new_observer()
        self._observer.start()

    def on_any_event(self, event: FileSystemEvent) -> None:
        """Keep an event for the next `deliver`. This runs in the observer's thread."""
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

    def prune(self, workers_are_busy: bool) -> None:
        """Scan the roots whose emitter has ended, as it does on macOS after a rename of or above the root."""
        alive = {emitter.watch for emitter in self._observer.emitters if emitter.is_alive()}
        for root in [root for root, (_, watch) in self._roots.items() if watch not in alive]:
            self.forget(root)
            self._hints.watch_lost(root)

    def deliver(self) -> None:
        if len(self._waiting) == MAX_WAITING_EVENTS:
            self._hints.events_lost("", "events came faster than they could be handled")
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
            hints.events_lost(path, "the system dropped events")
        elif path in self._roots:
            hints.own_attributes_changed(path)
        elif kind == "created":
            hints.created(path, is_dir)
        elif kind == "deleted":
            # A folder that is moved out of the root is reported as deleted, and its content not at all.
            hints.moved_out(path, is_dir)
        elif kind == "moved":
            hints.moved_out(path, is_dir)
            hints.renamed(path, self._under_root(event.dest_path), is_dir)
        elif kind == "modified" and not is_dir:
            hints.closed(path)
        else:
            hints.attributes_changed(path, is_dir)

    def _under_root(self, reported: str | bytes) -> str:
        """Spell a reported path with its root as the config has it."""
        path = os.fsdecode(reported)
        for root, (real, _) in self._roots.items():
            if is_within(path, real):
                return root + path[len(real) :]
        return path
