"""Sources of hints. The base class is the one that gives none."""

import sys

from compsuite.watcher.hints import Hints


class Source:
    wake_fd: int | None = None
    """Readable when there are hints to deliver."""
    watch_request: tuple[int, int] | None = None
    """The inotify descriptor and mask with which a worker is to watch each folder that it lists."""

    def start_root(self, root: str) -> None:
        """The root is about to be scanned. May raise OSError."""

    def register(self, folder: str, watch: int, since: int) -> None:
        """A worker has watched a folder. `since` is what `moment` returned when its job began."""

    def moment(self) -> int:
        return 0

    def forget(self, folder: str) -> None:
        """Take no more hints from a folder and all below it, until it is listed again."""

    def deliver(self) -> None:
        """Pass on all hints up to this moment."""

    def tidy(self, listing: bool) -> None:
        """Called now and then, with whether any folders are being listed."""

    def is_alive(self) -> bool:
        return True

    def close(self) -> None: ...


def open_source(hints: Hints) -> Source:
    if sys.platform == "linux":
        from compsuite.watcher.inotify import InotifySource

        return InotifySource(hints)
    from compsuite.watcher.stock import StockSource

    return StockSource(hints)
