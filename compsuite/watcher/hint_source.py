"""Sources of hints. The base class is the one that gives none."""

import sys
from collections.abc import Callable

from compsuite.watcher.hints import Hints


class Source:
    wake_fd: int | None = None
    """Readable when there are hints to deliver."""
    shared_fds: tuple[int, ...] = ()
    """The inotify descriptor, to which the workers add the watches."""
    folder_mask: int | None = None
    """With which a worker is to watch each folder that it lists."""
    file_mask: int | None = None
    """The same for a file that has several names."""

    def start_root(self, root: str) -> None:
        """The root is about to be scanned. May raise OSError."""

    def register(self, folder: str, watch: int, since: int) -> None:
        """A worker has watched a folder. `since` is what `moment` returned when its job began."""

    def register_file(self, path: str, watch: int | None) -> int:
        """Note the watch of the file at a path, or that it has none. Returns how many names the watch has."""
        return 0

    def is_watching_file(self, path: str) -> bool:
        return False

    def watched_files(self) -> int:
        return 0

    def moment(self) -> int:
        return 0

    def forget(self, folder: str) -> None:
        """Take no more hints from a folder and all below it, until it is listed again."""

    def keep_only(self, is_wanted: Callable[[str], bool]) -> None:
        """Forget the watched folders that are not wanted any more."""

    def deliver(self) -> None:
        """Pass on all hints up to this moment."""

    def tidy(self, busy: bool) -> None:
        """Called now and then, with whether a worker may be about to report a watch."""

    def stop(self) -> None:
        """Say so if any hints could not be delivered."""

    def is_alive(self) -> bool:
        return True

    def close(self) -> None: ...


def open_source(hints: Hints) -> Source:
    if sys.platform == "linux":
        from compsuite.watcher.inotify import InotifySource

        return InotifySource(hints)
    from compsuite.watcher.observer import StockSource

    return StockSource(hints)
