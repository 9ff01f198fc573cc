"""Real kills, a real full disk, and a real loss of all that was not synced."""

import os
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

from tests.support.churn import churn
from tests.support.daemons import COMMAND
from tests.support.invariants import SOAK, check_invariants

# The table of deleted files would take over an hour of churn to fill, and until then its growth would hide a
# leak. With this limit it is full before memory is first compared.
FEW_DELETIONS = 2000
COMMAND_WITH_FEW_DELETIONS = [
    sys.executable,
    "-c",
    "from compsuite import cli; from compsuite.state import index;"
    f" index.MAX_REMEMBERED_DELETIONS = {FEW_DELETIONS}; cli.main()",
]


def use_logs_on(site, mounts, mount):
    """The site's logs, on a file system that the script `mount` puts at $1."""
    (site.home / "disk").mkdir(exist_ok=True)
    mounts.sh(mount, site.home / "disk", site.outside / "image")
    site.configure(logs={"dir": "../disk/logs"})
    site.logs = mounts.view(site.home / "disk/logs")


def ledger_bytes(site):
    return sum(path.stat().st_size for path in site.logs.glob("provenance/provenance-*"))


def test_kills_at_random_moments_under_load(site):
    site.configure(reflection={"min_seconds": 0.1}, content={"paths": ["**"]})
    chance, kills = random.Random(1), 200 if SOAK else 4
    with churn(site.root, seed=1):
        for _ in range(kills):
            size, daemon = ledger_bytes(site) + chance.choice([0, 20_000, 100_000]), site.spawn(ready=False)
            daemon.until(lambda size=size: ledger_bytes(site) > size)
            time.sleep(chance.random() / 20)
            daemon.kill()
    site.scan()
    check_invariants(site)
    print(f"kills: {kills}, events: {len(site.events())}, torn: {len(list(site.logs.glob('*/torn-*')))}")


def test_a_full_disk_is_announced_at_once_and_recorded_afterwards(site, mounts):
    use_logs_on(site, mounts, 'mount -t tmpfs -o size=2m tmpfs "$1"')
    daemon = site.spawn(command=mounts.prefix + COMMAND)
    filler = site.logs.parent / "filler"
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(2 << 20))
    for number in range(100):
        site.write(f"{number}.sh")
    daemon.until(lambda: " ERROR log-unwritable " in daemon.stderr)
    assert "disk is full" in site.cli("status", "--logs", site.logs, code=1).stdout
    site.write("meanwhile.sh")
    site.write("transient.sh").unlink()
    filler.unlink()
    daemon.until(lambda: len(site.events(event="deleted")) == 1)
    daemon.settle()
    daemon.stop()
    check_invariants(site)
    [event] = site.events(event="system")
    assert event["gap_seconds"] > 0
    assert [
        line.endswith(event["id"]) for line in daemon.stderr.splitlines() if "log-unwritable" in line
    ] == [True]
    assert len(site.escalations()) == 103


@pytest.mark.skipif(not os.path.exists("/dev/loop-control"), reason="needs loop devices")
def test_power_losses(site, mounts):
    """What the image holds while the daemon is frozen is what a power loss would leave."""
    image, chance, losses = site.outside / "image", random.Random(2), 30 if SOAK else 2
    site.configure(reflection={"min_seconds": 0.1}, content={"paths": ["**"]})
    with image.open("wb") as file:
        file.truncate(256 << 20)
    use_logs_on(site, mounts, 'mkfs.ext4 -q "$2"; mount -o loop "$2" "$1"')
    for number in range(losses):
        with churn(site.root, seed=number):
            daemon = site.spawn(command=mounts.prefix + COMMAND)
            size = ledger_bytes(site) + chance.randrange(200_000)
            daemon.until(lambda size=size: ledger_bytes(site) > size)
            daemon.send(signal.SIGSTOP)
            daemon.until(
                lambda pid=daemon.pid: Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "T"
            )
        escalated = site.escalations()
        mounts.sh('cp --sparse=always "$1" "$1.copy"', image)
        daemon.kill()
        mounts.sh('umount -l "$1"; mv "$2.copy" "$2"; mount -o loop "$2" "$1"', site.home / "disk", image)
        mounts.sh('"$@"', *COMMAND, "scan", "-c", site.config)
        check_invariants(site)
        assert site.escalations()[: len(escalated)] == escalated
    print(f"power losses: {losses}")


@pytest.mark.skipif(not SOAK, reason="20 minutes long; `make soak` runs it")
@pytest.mark.timeout(1800)
def test_memory_and_descriptors_stay_flat_under_steady_churn(site):
    """Memory stops growing once the tables that have a limit are full."""
    site.configure(watch={"settle_seconds": 0.1, "poll_seconds": 2, "rescan_seconds": 30})
    daemon, samples = site.spawn(command=COMMAND_WITH_FEW_DELETIONS), []
    with churn(site.root, seed=3):
        for _ in range(120):
            time.sleep(10)
            pages = int(Path(f"/proc/{daemon.pid}/statm").read_text().split()[1])
            samples.append(
                (pages * os.sysconf("SC_PAGESIZE") / 1e6, len(os.listdir(f"/proc/{daemon.pid}/fd")))
            )
    daemon.stop()
    site.scan()
    check_invariants(site)
    early, late = (tuple(map(max, zip(*part, strict=True))) for part in (samples[30:60], samples[90:]))
    print(f"events: {len(site.events())}; MB and descriptors in minutes 5-10: {early}, in 15-20: {late}")
    print(f"MB by minute: {[round(max(samples[at : at + 6])[0], 1) for at in range(0, 120, 6)]}")
    assert late[0] < early[0] * 1.05
    assert late[1] <= early[1] + 2
    shutil.rmtree(site.logs)
