"""Opens the source of hints, and knows which roots are watched through events and which are polled."""

import sys

from compsuite.paths.tree import nearest
from compsuite.watcher.context import WatchSettings
from compsuite.watcher.hint_source import HintSource
from compsuite.watcher.hints import HintHandler
from compsuite.watcher.volumes import Volumes


class Backend:
    """Holds the source of hints. A run that polls has none until a reload asks for events."""

    def __init__(self, settings: WatchSettings, volumes: Volumes) -> None:
        self.source = HintSource()
        """The source of hints. Until `open_source` is called, it is one that gives none."""
        self._settings = settings
        self._volumes = volumes
        self._is_open = False
        self._unwatchable_roots: set[str] = set()

    @property
    def needs_source(self) -> bool:
        """Whether the settings ask for events, and no source is open yet."""
        wants_events = any(settings.backend != "poll" for settings in self._settings.in_use)
        return wants_events and not self._is_open and not self._settings.once

    def open_source(self, hints: HintHandler) -> None:
        """Open this system's source, which will deliver to `hints`. Raises OSError at a kernel limit."""
        # Imported here, since each needs libraries that a scan, or another system, must do without.
        if sys.platform == "linux":
            from compsuite.watcher.inotify import InotifySource

            self.source = InotifySource(hints)
        else:
            from compsuite.watcher.observer import ObserverSource

            self.source = ObserverSource(hints)
        self._is_open = True

    def reset(self) -> None:
        """Follow a new config: drop the watches that it does not want, and give each root another try."""
        self._unwatchable_roots.clear()
        self.source.keep_only(self._wants_watch)

    def has_events(self, root: str) -> bool:
        """Whether hints come from the root now."""
        return self.may_watch(root) and self._volumes.is_reachable(root)

    def may_watch(self, root: str) -> bool:
        """Whether the root is to be watched, even if it is lost at the moment."""
        return self._wants_events(root) and root not in self._unwatchable_roots

    def is_unwatchable(self, root: str) -> bool:
        return root in self._unwatchable_roots

    def mark_unwatchable(self, root: str) -> None:
        """Take no more hints from a root in which a watch could not be added."""
        self._unwatchable_roots.add(root)
        self.source.forget(root)

    def _wants_events(self, root: str) -> bool:
        backend = self._settings.of_top_folder(root).backend
        return self._is_open and (
            backend == "watchdog" or (backend == "auto" and not self._volumes.is_remote(root))
        )

    def _wants_watch(self, folder: str) -> bool:
        root = nearest(folder, self._volumes.roots)
        if root is None or not self._wants_events(root):
            return False
        return folder == root or self._volumes.watched.is_listed(folder)
