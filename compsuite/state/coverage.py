"""What is being watched, and what is known to be wrong with the watching."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from compsuite.paths.patterns import Patterns
from compsuite.paths.tree import nearest
from compsuite.records.events import Event
from compsuite.records.record import Record, new_record
from compsuite.records.text import as_text, get_name, put_name
from compsuite.state.index import Index

_PLACE_FIELDS = ("filesystem", "real_path", "mount_point", "mount_root")


class VolumeIdentity(NamedTuple):
    """Which folder a volume is. The first release recorded only its device and inode."""

    device: int
    inode: int
    filesystem: str = ""
    """Its type, and a name for it that outlasts a reboot."""
    real_path: str = ""
    mount_point: str = ""
    mount_root: str = ""
    """The folder of the file system that is mounted there: `/`, or another for a bind mount."""
    mount_depth: int = 0
    """How many mounts are stacked there. With fewer, what is found is what lay under this one."""


def volume_record(volume: str, identity: VolumeIdentity | None) -> Record:
    """The SCAN record that says which folder a volume is, or that the path is a volume no more."""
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
    """Paths in keys are in their text form."""

    baselined: list[str] = field(default_factory=list)
    was_ignored: dict[str, list[list[str]]] = field(default_factory=dict)
    """Per root, earlier `ignore` lists: what they hid gets a baseline, until the root's next pass is done."""
    volumes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The roots and the mounts below them, each with its `path` and the fields of its `VolumeIdentity`."""
    lost: list[str] = field(default_factory=list)
    at_watch_limit: list[str] = field(default_factory=list)
    rehashed_through: str | None = None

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
        elif record["detail"] == "pass":
            if record.get("baseline"):
                _mark(self.baselined, target, True)
                self.was_ignored.pop(target, None)
            if record["backend"] == "events":
                _mark(self.at_watch_limit, target, False)

    def apply_system(self, event: Event) -> None:
        if event["rule"] in ("root-lost", "root-restored"):
            _mark(self.lost, event["path"], event["rule"] == "root-lost")
        elif event["rule"] == "watch-limit":
            _mark(self.at_watch_limit, event["path"], True)

    def apply_config(self, old: dict[str, Any], new: dict[str, Any], index: Index) -> None:
        """Forget what the new `[watch]` section no longer covers."""
        kept = [root for root in old["roots"] if root in new["roots"]]
        ignore = Patterns(new["ignore"], kept)
        for root in old["roots"]:
            if root not in kept:
                index.forget_below(root)
                index.roots.pop(root, None)
                self.was_ignored.pop(root, None)
            elif old["ignore"] != new["ignore"]:
                index.forget_below(root, ignore)
                self.was_ignored.setdefault(root, []).append(old["ignore"])

        def covered(path: str) -> bool:
            return path in kept or (nearest(path, kept) is not None and not ignore.match(path, True))

        self.volumes = {path: volume for path, volume in self.volumes.items() if covered(path)}
        for paths in (self.baselined, self.lost, self.at_watch_limit):
            paths[:] = filter(covered, paths)


def _mark(paths: list[str], path: str, present: bool) -> None:
    paths[:] = [other for other in paths if other != path] + [path] * present
