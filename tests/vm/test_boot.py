"""Reboots and power loss. Each test here costs a boot."""

from tests.vm.service import LOGS


def test_a_reboot_does_not_wait_for_the_start_and_changes_made_while_down_are_recorded(guest, service):
    guest.sh(f"cd {service.root}; for name in kept edited moved gone; do echo $name >$name; done", "writer")
    service.start()
    wait = "until [ -e /run/may-start ]; do sleep 1; done"
    service.override(f"[Service]\nExecStartPre=sh -c '{wait}'\nTimeoutStartSec=infinity\n")
    guest.reboot()
    guest.until_active("multi-user.target")
    assert service.show("ActiveState") == "activating" and service.runs() == ["start", "ready", "stop"]

    guest.sh(f"cd {service.root}; echo more >>edited; mv moved renamed; echo new >new; rm gone", "writer")
    guest.sh("touch /run/may-start")
    service.until_scanned()
    service.settle()
    expected = ["created root/new", "deleted root/gone", "modified root/edited", "moved root/renamed"]
    assert sorted(service.changes()) == expected
    assert service.events(severity="Error") == []


def test_power_loss_drops_no_event_and_repeats_none(guest, service):
    service.start()
    # Nothing is synced but the config and what the daemon syncs itself.
    guest.sh("sync")
    write = "for ((n = 0; ; n++)); do echo $n >$n.txt; sleep 0.1; done"
    guest.sh(f"cd {service.root}; ({write}) &", user="writer")
    guest.until(lambda: len(service.changes()) >= 30, "some commits")
    before = service.events()
    guest.kill()

    guest.boot()
    service.until_scanned()
    service.settle()
    assert service.events()[: len(before)] == before
    assert service.runs() == ["start", "ready", "start", "ready"]
    assert service.events(severity="Error") == []


def test_a_full_log_disk_does_not_hold_up_the_boot_even_under_an_older_unit(guest, service):
    disk = service.make_disk("disk")
    # The log folder is on a disk of its own, and the filler lies beside it.
    guest.sh(f"""
        install -d -o compsuite -g compsuite -m 2750 {disk}/logs
        echo '{disk}.img {disk} ext4 loop 0 0' >>/etc/fstab
        echo '{disk}/logs {LOGS} none bind 0 0' >>/etc/fstab
        mount {LOGS}
    """)
    service.after_test(f"sed -i '\\|^{disk}|d' /etc/fstab; systemctl daemon-reload; umount {LOGS}")
    # The units of earlier releases have this, and so multi-user.target waits for their start.
    service.override("[Unit]\nDefaultDependencies=yes\n")
    service.start()
    service.stop()
    assert "No space left" in guest.run(f"yes >{disk}/filler").stderr
    guest.sh(f"echo one >{service.root}/a.txt", user="writer")
    guest.reboot()
    guest.until_active("multi-user.target")
    service.until_status("Not recording")
    assert "No space left" in service.show("StatusText") and not service.status()["healthy"]

    guest.sh(f"rm {disk}/filler")
    service.until_scanned()
    service.settle()
    assert service.changes() == ["created root/a.txt"]
    assert [event["rule"] for event in service.events(severity="Error")] == ["log-unwritable"]
    assert service.show("NRestarts") == "0"
