"""Coverage: which roots and mounts are being watched, and which are lost or only partly watched.

Here a root is a top folder, as `paths/roots.py` defines it. A volume is a root, or a mount point below one.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from compsuite.paths.coverage import WatchedPaths
from compsuite.paths.roots import Roots
from compsuite.paths.tree import is_within
from compsuite.records.fields import Event, Record
from compsuite.records.record import new_record
from compsuite.records.text import as_text, get_name, put_name
from compsuite.state.index import Index

_PLACE_FIELDS = ("filesystem", "real_path", "mount_point", "mount_root")


class VolumeIdentity(NamedTuple):
    """What tells a volume's folder from another folder that later appears at the same path.

    The first release recorded only the device and the inode, so the other fields may be empty.
    """

    device: int
    inode: int
    filesystem: str = ""
    """The file system's type, and an identifier for it that stays the same after a reboot."""
    real_path: str = ""
    mount_point: str = ""
    mount_root: str = ""
    """The folder of the file system that is mounted there: `/`, or another for a bind mount."""
    mount_depth: int = 0
    """How many mounts are stacked at `mount_point`. If there are fewer later, this one was unmounted, and the
    folder found there is the one that it covered."""


def volume_record(volume: str, identity: VolumeIdentity | None) -> Record:
    """Make the SCAN record that stores a volume's identity. None records that the path is no longer a
    volume."""
    record = new_record("SCAN", volume, "volume") | {"device": None, "inode": None}
    if identity is not None:
        record |= {"device": str(identity.device), "inode": str(identity.inode)}
        for field_name in _PLACE_FIELDS if identity.filesystem else ():
            put_name(record, field_name, getattr(identity, field_name))
        if identity.mount_depth:
            record["mount_depth"] = identity.mount_depth
    return record


@dataclass
class Coverage:
    """The state of the roots and volumes. Paths in keys and lists are in the form that `as_text` gives."""

    baselined: list[str] = field(default_factory=list)
    """The roots whose first scan is complete. A new file there is `created`, and no longer `baseline`."""
    earlier_scopes: dict[str, list[Any]] = field(default_factory=dict)
    """For each top folder, what earlier configs watched there, kept until its next scan is complete. A file
    that they left out gets a `baseline` event and not a `created`. See `earlier_scope`."""
    volumes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The roots and the mounts below them, each with its `path` and the fields of its `VolumeIdentity`."""
    lost: list[str] = field(default_factory=list)
    """The volumes that had a `root-lost` event, and no `root-restored` since."""
    at_watch_limit: list[str] = field(default_factory=list)
    """The paths that had a `watch-limit` event, and so are scanned instead of watched."""
    rehashed_through: str | None = None
    """The time up to which the rolling rehash of unchanged files is done."""
    unattributed: list[str] = field(default_factory=list)
    """auditd's log if it cannot be read, and the volumes whose changes it does not have."""
    audit_log_start: int | None = None
    """The time of the first line in auditd's present file, in Unix milliseconds. 0 if it is empty."""

    def is_lost(self, volume: str) -> bool:
        return bool(self.lost) and as_text(volume) in self.lost

    def volume_paths(self) -> list[str]:
        return [get_name(volume, "path") for volume in self.volumes.values()]

    def identity(self, volume: str) -> VolumeIdentity | None:
        if not (known := self.volumes.get(as_text(volume))):
            return None
        place = {name: get_name(known, name) for name in _PLACE_FIELDS if name in known}
        depth = known.get("mount_depth", 0)
        return VolumeIdentity(int(known["device"]), int(known["inode"]), mount_depth=depth, **place)

    def apply_scan(self, record: Record) -> None:
        target = record["target"]
        if record["detail"] == "volume" and record["device"] is None:
            self.volumes.pop(target, None)
        elif record["detail"] == "volume":
            self.volumes[target] = {"device": record["device"], "inode": record["inode"]}
            put_name(self.volumes[target], "path", get_name(record, "target"))
            for name in _PLACE_FIELDS if "filesystem" in record else ():
                put_name(self.volumes[target], name, get_name(record, name))
            if "mount_depth" in record:
                self.volumes[target]["mount_depth"] = record["mount_depth"]
        elif record["detail"] == "rehash":
            self.rehashed_through = record["through"]
        elif record["detail"] == "attribution":
            self.unattributed, self.audit_log_start = record["unattributed"], record["starts"]
        elif record["detail"] == "pass":
            if record.get("baseline"):
                _set_membership(self.baselined, target, True)
                self.earlier_scopes.pop(target, None)
            if record["backend"] == "events":
                _set_membership(self.at_watch_limit, target, False)

    def apply_system(self, event: Event) -> None:
        if event["rule"] in ("root-lost", "root-restored"):
            _set_membership(self.lost, event["path"], event["rule"] == "root-lost")
        elif event["rule"] == "watch-limit":
            _set_membership(self.at_watch_limit, event["path"], True)

    def apply_config(self, old: dict[str, Any], new: dict[str, Any], index: Index) -> None:
        """Follow a change of the roots or of what they ignore, here and in the index."""
        after = WatchedPaths(new)
        before = WatchedPaths(self._apply_moves(old, after, index))
        baselined = set(self.baselined)
        for top in before.top_folders:
            if top not in after.top_folders:
                index.roots.pop(top, None)
                # Version 0.1.0, whose configs have no `roots`, began anew where one root gave way to another.
                if "roots" not in new:
                    index.forget_below(top)
            if before.config_for(top) != after.config_for(top):
                index.forget_below(top, after.has)
        for top in (top for top in after.top_folders if before.config_for(top) != after.config_for(top)):
            earlier = [it for it in before.top_folders if is_within(it, top) or is_within(top, it)]
            if top in earlier or (earlier and baselined.issuperset(earlier) and "roots" in new):
                self.earlier_scopes.setdefault(top, []).append(before.config_for(top))
                _set_membership(self.baselined, top, top in baselined or top not in earlier)

        def is_watched(path: str) -> bool:
            is_below = path not in before.top_folders and (after.has(path, True) or after.is_passage(path))
            return is_below or path in after.top_folders

        self.volumes = {path: volume for path, volume in self.volumes.items() if is_watched(path)}
        self.earlier_scopes = {path: it for path, it in self.earlier_scopes.items() if is_watched(path)}
        for paths in (self.baselined, self.lost, self.at_watch_limit):
            paths[:] = filter(is_watched, paths)

    def _apply_moves(self, old: dict[str, Any], after: WatchedPaths, index: Index) -> dict[str, Any]:
        """Move the index entries of each root that has moved. Return the old config with the new paths."""
        before = Roots.of(old)
        tables = {root.path: {"path": root.path, **root.table} for root in before.all}
        for root in after.roots.all:
            source = next((it for it in before.all if it.path == root.table.get("moved_from")), None)
            if source is None or root.path in before:
                continue
            index.move(source.path, root.path, is_top_folder=root.parent is None)
            tables[root.path] = tables.pop(source.path) | {"path": root.path, "parent": root.parent}
            if before.top_folder_of(source) in self.baselined:
                _set_membership(self.baselined, after.roots.top_folder_of(root), True)
        return {"watch": {"roots": list(tables), "ignore": old["watch"]["ignore"]}, "roots": tables.values()}


def earlier_scope(top: str, stored: Any) -> WatchedPaths:
    """Read an item of `Coverage.earlier_scopes`. Version 0.1.0 stored only the list of ignore patterns."""
    return WatchedPaths({"watch": {"roots": [top], "ignore": stored}} if isinstance(stored, list) else stored)


def _set_membership(paths: list[str], path: str, present: bool) -> None:
    """Add the path to the list or remove it, in place."""
    paths[:] = [other for other in paths if other != path] + [path] * present
