"""Which file systems are polled, and macOS by simulation: its mount table, and a stand-in for FSEvents."""

import queue
import sys
import types

import pytest

from compsuite.watcher import mounts


@pytest.mark.parametrize(
    "kind", ["nfs4", "fuse.sshfs", "acfs", "panfs", "snfs", "vxfs", "ibrix", "unheard-of"]
)
def test_a_root_on_a_file_system_that_is_not_known_to_be_local_is_polled(site, monkeypatch, kind):
    table = site.outside / "mountinfo"
    table.write_text(f"1 1 8:1 / / rw - ext4 /dev/sda rw\n2 1 0:9 / {site.root} rw - {kind} server rw\n")
    monkeypatch.setattr(mounts, "MOUNT_TABLE", str(table))
    site.start()
    assert {record["target"]: record["backend"] for record in site.ledger(detail="pass")} == {
        str(site.root): "poll",
        str(site.other_root): "events",
    }


def test_a_mount_that_a_later_one_hides_is_not_in_the_table(site, disks):
    disks.disk("outside/inner")
    disks.bind(disks.disk("disk"), site.outside)
    table = mounts.MountTable()
    table.refresh()
    table.close()
    assert {point for point in table.mounts if str(site.home) in point} == {
        str(site.outside),
        str(site.home / "disk"),
    }


class Stream:
    """What watchdog's extension module offers. The test puts in the events."""

    open = []  # noqa: RUF012

    def __init__(self, paths, latency):
        self.path, self.events = paths[0], queue.Queue()

    def run(self, callback, started):
        Stream.open.append(self)
        started()
        while flag := self.events.get():
            callback([self.path], [0], [flag], [0])
        Stream.open.remove(self)

    def stop(self):
        self.events.put(None)


class NativeEvent:
    def __init__(self, path, inode, flag, _):
        self.path, self.inode, self._flag = path, inode, flag

    def __getattr__(self, name):
        return name == self._flag


@pytest.fixture
def macos(site, monkeypatch):
    command = site.outside / "mount"
    command.write_text(
        "#!/bin/sh\necho '/dev/disk3s1 on / (apfs, local, journaled)'\n"
        f"echo '//guest@nas/calls on {site.other_root} (smbfs, nodev, nosuid, mounted by admin)'\n"
    )
    command.chmod(0o755)
    site.scan()
    module = types.SimpleNamespace(Stream=Stream, NativeEvent=NativeEvent)
    monkeypatch.setitem(sys.modules, "_watchdog_fsevents", module)
    monkeypatch.setattr(mounts, "MACOS_MOUNT_COMMAND", str(command))
    import watchdog.observers  # noqa: F401  It must not choose its observer by the false platform.

    monkeypatch.setattr(sys, "platform", "darwin")
    return site.start()


def test_on_macos_a_network_root_is_polled(site, macos):
    assert [stream.path for stream in Stream.open] == [str(site.root)]
    macos.catch_up()


@pytest.mark.parametrize("flag", ["must_scan_subdirs", "is_kernel_dropped"])
def test_on_macos_dropped_events_are_reported_and_made_up_for(site, macos, flag):
    site.write("a.txt")
    Stream.open[0].events.put(flag)
    macos.settle()
    assert site.news() == ["events-lost", "created a.txt"]


def test_on_macos_a_root_that_moves_and_returns_is_watched_again(site, macos):
    [first] = Stream.open
    site.write("a.txt")
    first.events.put("is_root_changed")
    macos.settle()
    macos.until(lambda: Stream.open and Stream.open != [first])
