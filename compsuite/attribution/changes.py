"""What is known of a change when the watcher reports it, in the terms of auditd's log.

It is gathered at once, because the index has moved on by the time that the calls are looked up.
"""

import os
import time
from collections import OrderedDict
from typing import NamedTuple, Protocol

from compsuite.attribution.calls import FileId
from compsuite.records.entry import UNTRUSTED_CTIME, unpack
from compsuite.records.fields import Event
from compsuite.records.text import get_name
from compsuite.records.times import seconds_of
from compsuite.state.state import State

MS_NS = 1_000_000
MAX_CACHED_FOLDERS = 4096
MAX_UNCHANGED_FILES = 50_000
# A change may have been waiting to be recorded for this much longer than `max_wait_seconds` at a stop.
STOP_MARGIN_MS = 5000


class AuditedVolume(NamedTuple):
    """A root or a mount below one."""

    path: str
    device: int
    """The device number that auditd logs for its files."""
    is_remote: bool
    shares_inodes: bool
    """Whether other files on that device may have the same inode numbers, as on btrfs's subvolumes."""


class WatcherView(Protocol):
    """What attribution asks the watcher."""

    def audited_volume(self, path: str) -> AuditedVolume | None:
        """The volume of a folder or of a volume's own path, if it is known."""

    def pending_seconds(self, path: str) -> float | None:
        """For how long the path has been waiting to be recorded. None if it is not."""

    def was_hinted(self, path: str) -> bool:
        """Whether the path is waiting to be recorded because the kernel gave notice of it."""

    def is_starting(self) -> bool:
        """Whether the run's first pass is under way."""


class FileVersion(NamedTuple):
    """A file as it was recorded before a change, or after it."""

    file: FileId
    ctime_ms: int
    """0 if the file was still changing when it was read."""
    mtime_ms: int


class WatchedFolder(NamedTuple):
    """The folder in which a change was made."""

    path: str
    name: bytes
    file: FileId | None
    """None if it came and went before it could be examined."""
    ctime_ms: int
    parent: "WatchedFolder | None"
    volume: AuditedVolume


class FileChange:
    """A file event that waits for its actors. All times are Unix milliseconds."""

    __slots__ = (
        "closed_ms",
        "event",
        "folder",
        "found_ms",
        "is_live",
        "latest_ms",
        "name",
        "new",
        "old",
        "path",
        "since_ms",
        "volume",
    )

    def __init__(self, event: Event, path: str, volume: AuditedVolume, folder: WatchedFolder | None) -> None:
        self.event = event
        self.path = path
        self.name = last_name(path)
        self.volume = volume
        self.folder = folder
        """None for a root itself."""
        self.old: FileVersion | None = None
        self.new: FileVersion | None = None
        self.is_live = event["source"] == "event"
        """Whether the kernel gave notice of it."""
        self.found_ms = now_ms = time.time_ns() // MS_NS
        self.since_ms = now_ms
        """The earliest time of the change: the kernel's first notice, or else the last look at the path."""
        self.closed_ms = 0
        """Whoever opened the file before this time had closed it again, and had changed nothing."""
        self.latest_ms = now_ms
        """The latest time at which the change can have been made."""


class ChangeReader:
    """Makes a `FileChange` of each event. Call it before the event is applied to the index."""

    def __init__(self, state: State, paths: WatcherView) -> None:
        self.started_ms = time.time_ns() // MS_NS
        watched_ts = state.activity.watched_ts
        self.last_run_ms = int(seconds_of(watched_ts) * 1000) if watched_ts else self.started_ms
        """When the last run made its last commit."""
        self._state = state
        self._paths = paths
        self._folders: dict[str, WatchedFolder | None] = {}
        self._closed_ms: OrderedDict[str, int] = OrderedDict()

    def note_unchanged(self, path: str) -> None:
        """A file was examined after a notice from the kernel, and is as recorded."""
        self._closed_ms[path] = time.time_ns() // MS_NS
        if len(self._closed_ms) > MAX_UNCHANGED_FILES:
            self._closed_ms.popitem(last=False)

    def was_closed_unchanged(self, path: str) -> bool:
        """Whether `note_unchanged` was called for the path since its last event."""
        return path in self._closed_ms

    def forget_folders(self) -> None:
        """Call it when a record changes a folder's entry or a volume."""
        self._folders.clear()

    def read(self, event: Event, path: str) -> FileChange | None:
        """The change, or None if its device is not known."""
        index, is_dir = self._state.index, event["type"] == "dir"
        folder = self._folder(path.rpartition("/")[0])
        volume = self._paths.audited_volume(path) if is_dir or folder is None else folder.volume
        if is_dir:
            self._folders.clear()
        if volume is None:
            return None
        change = FileChange(event, path, volume, folder)
        change.closed_ms = self._closed_ms.pop(path, 0)
        if event["event"] != "created" and "transient" not in event:
            before = get_name(event, "previous_path") if "previous_path" in event else path
            if packed := index.get(before) or index.roots.get(before):
                old = unpack(packed)
                change.old = FileVersion(
                    (volume.device, old.inode), old.ctime_ns // MS_NS, old.mtime_ns // MS_NS
                )
        if state := event.get("state"):
            ctime_ms = int(state.get("ctime_ns", UNTRUSTED_CTIME)) // MS_NS
            change.new = FileVersion(
                (volume.device, int(state["inode"])), ctime_ms, int(state["mtime_ns"]) // MS_NS
            )
            if ctime_ms and event["event"] != "moved":
                change.latest_ms = min(ctime_ms, change.found_ms)
        change.since_ms -= int(1000 * (self._paths.pending_seconds(path) or 0))
        if not change.is_live:
            change.since_ms = self._last_looked_ms(event["source"], change.since_ms)
        return change

    def _last_looked_ms(self, source: str, noticed_ms: int) -> int:
        """When a path that a scan found changed was last known to be as recorded."""
        assert self._state.config is not None
        tables = self._state.config["watch"], *self._state.config.get("roots", ())
        keys = "max_wait_seconds", "rescan_seconds", "poll_seconds"
        watch = {key: max(table.get(key, 0) for table in tables) for key in keys}
        stopped_ms = self.last_run_ms - int(1000 * watch["max_wait_seconds"]) - STOP_MARGIN_MS
        interval_ms = int(1000 * max(watch["rescan_seconds"], watch["poll_seconds"]))
        return stopped_ms if source == "startup" else max(self.started_ms, noticed_ms - interval_ms)

    def _folder(self, path: str) -> WatchedFolder | None:
        """The folder as it is recorded, or None outside the roots."""
        if path in self._folders:
            return self._folders[path]
        if len(self._folders) > MAX_CACHED_FOLDERS:
            self._folders.clear()
        unknown = [path]
        while unknown[-1] and (above := unknown[-1].rpartition("/")[0]) not in self._folders:
            unknown.append(above)
        for each in reversed(unknown):
            self._folders[each] = self._describe(each, self._folders.get(each.rpartition("/")[0]))
        return self._folders[path]

    def _describe(self, path: str, parent: WatchedFolder | None) -> WatchedFolder | None:
        if (volume := self._paths.audited_volume(path)) is None:
            return None
        if path == volume.path and (identity := self._state.coverage.identity(path)):
            file = volume.device, identity.inode
            return WatchedFolder(path, last_name(path), file, time.time_ns() // MS_NS, None, volume)
        entry = self._state.index.entry(path)
        if entry is None or not entry.inode:
            return WatchedFolder(path, last_name(path), None, 0, parent, volume)
        file = volume.device, entry.inode
        return WatchedFolder(path, last_name(path), file, entry.ctime_ns // MS_NS, parent, volume)


def last_name(path: str) -> bytes:
    return os.fsencode(path.rpartition("/")[2])
