"""What the replica adds to a first scan, and `fleet` on 1,000 hosts."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.hosts import GeneratedHost, real_records
from benchmarks.measure import Command, Row, medians
from benchmarks.setups import COMPSUITE, Setup, hundred_thousand, recorded
from compsuite.replica.opening import open_store
from tests.support import minio

HOSTS = int(os.environ.get("HOSTS", "1000"))


class Usage(NamedTuple):
    """What one process has used."""

    seconds: float
    cpu_seconds: float
    peak_mb: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.cpu_seconds:.1f} s of CPU, {self.peak_mb:.0f} MB"


def shipping(scratch: Path) -> Iterator[Row]:
    root, folder = hundred_thousand(scratch), scratch / "replica"
    setups = (
        Setup(scratch / "with", root, replica={"url": f"file://{folder}"}),
        Setup(scratch / "without", root),
    )

    def forget(number: int) -> None:
        setups[number].forget()
        shutil.rmtree(folder, ignore_errors=True)

    on, off = medians(*(setup.command("scan") for setup in setups), says=recorded(101_000), before=forget)
    work = "First `scan`, 100,000 small files, all shipped to a folder"
    yield Row(work, f"{on:.2f} s; without a replica {off:.2f} s", on / off, 1.05)


def in_a_folder(scratch: Path) -> Iterator[Row]:
    yield from _fleet(scratch / "fleet", f"file://{scratch}/fleet/replica", "", heartbeats_per_object=1)


def in_a_bucket(scratch: Path) -> Iterator[Row]:
    """An object holds an hour here, since storing 144,000 of them in MinIO would take half an hour."""
    program = shutil.which("minio") or sys.exit("First install MinIO, as conda-forge's minio-server.")
    (home := scratch / "minio").mkdir()
    os.environ.update(minio.environment(home))
    with minio.running(program, home) as endpoint:
        minio.create_locked_bucket(minio.client(endpoint), "audit")
        yield from _fleet(scratch / "fleet-s3", "s3://audit/prod", endpoint, heartbeats_per_object=6)


def _fleet(home: Path, url: str, endpoint: str, heartbeats_per_object: int) -> Iterator[Row]:
    (keys := home / "keys").mkdir(parents=True)
    model, store = real_records(home), open_store(url, endpoint)
    hosts = [GeneratedHost(f"host{number:04d}", model, keys) for number in range(HOSTS)]
    for host in hosts:
        host.ship_a_day(store, heartbeats_per_object)
    command: Command = [COMPSUITE, "fleet", url, "--keys", keys, "--cache", home / "cache", "--json"]
    command = [*command, "--endpoint", endpoint]
    usages = [_usage(command, '"verified":true')]
    for heartbeats in (1, 0, 12):
        for host in hosts:
            host.ship(store, [time.time()] * heartbeats)
        usages.append(_usage(command, '"state":"alive","verified":true' if heartbeats else '"verified":true'))
    cold, warm, unchanged, busy = usages
    work = f"`fleet`, {HOSTS:,} hosts {'in MinIO' if endpoint else 'in a folder'}, with a warm cache"
    others = f"nothing new {unchanged.seconds:.1f} s; two hours new {busy.seconds:.1f} s; no cache {cold}"
    yield Row(work, f"ten minutes new: {warm.cpu_seconds:.1f} s of CPU; {others}", warm.seconds, 30, " s")
    yield Row("The same: peak memory", "", max(it.peak_mb for it in usages[1:]), 300, " MB")
    with contextlib.suppress(OSError):
        shutil.rmtree(home)


def _usage(command: Command, each_says: str) -> Usage:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        printed = process.stdout.read()
        used = os.wait4(process.pid, 0)[2]
    assert printed.count(each_says) == HOSTS, printed[:2000]
    return Usage(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6)
