"""Start, reload and the watchdog, under the real systemd."""

from tests.vm.service import CONFIG, LOGS


def test_start_records_a_private_file_as_the_units_own_user(guest, service):
    guest.sh(f"umask 077; echo secret >{service.root}/old.txt", user="writer")
    service.start()
    assert guest.sh(f"ps -o user:32= -p {service.show('MainPID')}").strip() == "compsuite"
    guest.sh(f"umask 077; mkdir {service.root}/new; echo secret >{service.root}/new/a.txt", user="writer")
    service.settle()
    assert service.changes() == ["created root/new", "created root/new/a.txt"]
    assert service.status()["healthy"]
    service.stop()
    assert service.runs() == ["start", "ready", "stop"] and service.show("Result") == "success"


def test_a_bad_config_fails_the_start_and_is_not_retried(guest, service):
    guest.write(CONFIG, "not TOML")
    assert guest.run("systemctl start compsuite").returncode == 1
    assert (service.show("ActiveState"), service.show("ExecMainStatus")) == ("failed", "2")
    service.configure()
    service.start()


def test_reload_adds_a_root_and_survives_a_bad_config(guest, service):
    service.start()
    pid, second = service.show("MainPID"), f"{service.home}/second"
    guest.sh(f"mkdir {second}; echo one >{second}/a.txt", user="writer")
    service.configure(service.root, second)
    guest.sh("systemctl reload compsuite")
    service.until_event(event="baseline", path=f"{second}/a.txt")

    guest.write(CONFIG, "not TOML")
    guest.sh("systemctl reload compsuite")
    service.until_event(rule="config-invalid")
    service.configure(service.root, second)
    guest.sh(f"echo two >>{second}/a.txt", user="writer")
    service.settle()
    assert service.changes() == ["modified second/a.txt"]
    assert (service.show("MainPID"), service.show("ActiveState")) == (pid, "active")


def test_the_watchdog_restarts_a_frozen_daemon(guest, service):
    service.override("[Service]\nWatchdogSec=30\nRestartSec=1\n")
    service.start()
    guest.sh(f"kill -STOP {service.show('MainPID')}")
    guest.sh(f"echo one >{service.root}/a.txt", user="writer")
    service.settle()
    assert service.changes() == ["created root/a.txt"]
    assert service.show("NRestarts") == "1" and service.runs().count("start") == 2
    assert "Watchdog timeout" in guest.sh("journalctl --unit=compsuite --boot")


def test_a_reader_who_locks_the_log_folder_cannot_keep_the_service_out(guest, service):
    service.start()
    service.stop()
    guest.sh("usermod -aG compsuite reader")
    held = "/home/reader/held"
    guest.sh(f"systemd-run --unit=lock --uid=reader flock -s {LOGS} sh -c 'touch {held}; sleep infinity'")
    service.after_test("systemctl stop lock")
    guest.until(lambda: guest.run(f"rm {held}").returncode == 0, "the reader's lock")
    service.start()
    guest.sh(f"echo one >{service.root}/a.txt", user="writer")
    service.settle()


def test_journalctl_finds_an_error_from_a_syslog_sink(guest, service):
    service.configure(sinks=[{"name": "journal", "type": "syslog", "address": "/dev/log"}])
    service.start()
    guest.sh(f"echo true >{service.root}/run.sh", user="writer")
    [error] = service.until_event(severity="Error")

    def journal(options):
        # The daemon's standard error has the same Error, under the same tag, by another transport.
        return guest.sh(f"journalctl --output=cat {options} _TRANSPORT=syslog")

    guest.until(lambda: error["id"] in journal(""), "the message")
    assert error["id"] in journal("-t compsuite -p err")
