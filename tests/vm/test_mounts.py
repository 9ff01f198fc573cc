"""Roots whose file system goes away: a dropped mount, and an NFS server that stops."""

import pytest

FILES = 20


@pytest.fixture
def covered(guest, service):
    """Two disks, one with a root on its mount point and one with a root below it.

    Each root has FILES files, and covers a folder that holds a README.txt.
    """
    roots = f"{service.home}/on", f"{service.home}/below/data"
    for root in roots:
        guest.sh(f"mkdir -p {root}; echo 'Mount the disk first.' >{root}/README.txt", user="writer")
    disks = service.make_disk("on"), service.make_disk("below")
    for root in roots:
        guest.sh(f"mkdir -p {root}; for n in $(seq {FILES}); do echo $n >{root}/$n.txt; done", user="writer")
    service.configure(*roots)
    return disks


@pytest.fixture
def export(guest, service):
    """The folder on the guest's own NFS server that is mounted on `home/nfs`."""
    folder = f"{service.home}/export"
    guest.sh(f"mkdir {folder}; cd {folder}; for name in kept edited gone; do echo 1 >$name; done", "writer")
    guest.write("/etc/exports", f"{folder} 127.0.0.1(rw,fsid=0,no_subtree_check)\n")
    # After a restart the server refuses to open files for this long; by default for 90 s.
    guest.write("/etc/nfs.conf.d/test.conf", "[nfsd]\ngrace-time=10\nlease-time=10\n")
    guest.sh(f"""
        systemctl start nfs-server
        mount --mkdir -t nfs4 -o actimeo=1,timeo=50 127.0.0.1:/ {service.home}/nfs
    """)
    service.after_test(f"systemctl start nfs-server; umount {service.home}/nfs; systemctl stop nfs-server")
    service.configure(f"{service.home}/nfs", service.root)
    return folder


def paths(service, rule):
    return sorted(event["path"] for event in service.events(rule=rule))


def drop(guest, service, disks):
    guest.sh(f"umount {' '.join(disks)}")
    guest.until(lambda: len(paths(service, "root-lost")) == 2 or service.changes(), "the loss to be noticed")
    assert_lost(service)


def assert_lost(service):
    assert service.changes() == []
    assert paths(service, "root-lost") == sorted(service.roots) and paths(service, "root-restored") == []
    status = service.status()
    assert not status["healthy"] and [root["health"] for root in status["roots"]] == ["lost", "lost"]


def test_a_dropped_mount_stays_lost_across_a_restart_and_a_reboot_until_it_returns(guest, service, covered):
    service.start()
    drop(guest, service, covered)
    for root in service.roots:
        guest.sh(f"echo stray >{root}/stray.txt", user="writer")
    service.start()
    assert_lost(service)
    guest.reboot()
    service.until_scanned()
    assert_lost(service)

    for disk in covered:
        guest.sh(f"mount --mkdir {disk}.img /mnt/away; find /mnt/away -name 1.txt -delete; umount /mnt/away")
    for disk in covered:
        guest.sh(f"mount {disk}.img {disk}")
    service.settle()
    assert sorted(service.changes()) == ["deleted below/data/1.txt", "deleted on/1.txt"]
    assert paths(service, "root-restored") == sorted(service.roots) and service.status()["healthy"]


def test_accept_root_records_the_differences(guest, service, covered):
    service.start()
    drop(guest, service, covered)
    for root in service.roots:
        guest.sh(f"compsuite accept-root {root} --reason 'The disk is retired.'")
    service.settle()
    assert len(service.events(event="deleted")) == 2 * FILES
    created = sorted(event["path"] for event in service.events(event="created"))
    assert created == sorted(f"{root}/README.txt" for root in service.roots)
    assert service.status()["healthy"]


def test_an_nfs_root_is_lost_and_restored_with_its_server(guest, service, export):
    nfs = service.roots[0]
    service.start()
    guest.sh("systemctl stop nfs-server")
    service.until_event(rule="root-lost", path=nfs)
    guest.sh(f"echo one >{service.root}/a.txt", user="writer")
    service.until_event(event="created")
    assert service.changes() == ["created root/a.txt"] and not service.status()["healthy"]

    guest.sh(f"cd {export}; echo 2 >>edited; echo new >new; rm gone", user="writer")
    guest.sh("systemctl start nfs-server")
    service.until_event(rule="root-restored", path=nfs)
    service.settle()
    assert sorted(service.changes()[1:]) == ["created nfs/new", "deleted nfs/gone", "modified nfs/edited"]
    assert [event["rule"] for event in service.events(severity="Error")] == ["root-lost"]
    assert service.show("NRestarts") == "0"


def test_a_hung_nfs_root_does_not_hold_up_the_start(guest, service, export):
    guest.sh("systemctl stop nfs-server; systemctl start compsuite")
    assert service.runs() == ["start"] and service.show("StatusText").startswith("First scan")
    guest.sh("systemctl start nfs-server")
    service.until_scanned()
    service.settle()
    assert service.changes() == []
