"""A million files, in many folders and in one."""

import os
import shutil
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Row, resident_mb
from benchmarks.setups import Setup, hundred_thousand, recorded, small_files

ROUNDS = 3
DAEMON_SECONDS = 15


def _scan(setup: Setup, events: int) -> tuple[float, float]:
    """Seconds, and the peak of resident megabytes."""
    os.sync()
    start, peak = time.perf_counter(), 0.0
    with subprocess.Popen(setup.command("scan"), stdout=subprocess.PIPE, text=True) as scan:
        while scan.poll() is None:
            peak = max(peak, resident_mb(scan.pid))
            time.sleep(0.02)
        seconds = time.perf_counter() - start
        assert recorded(events) in scan.communicate()[0]
    return seconds, peak


def _daemon_peak(setup: Setup) -> float:
    """With its watches, through a pass that a reload starts."""
    peak = 0.0
    with setup.running() as pid:
        os.kill(pid, signal.SIGHUP)
        for _ in range(DAEMON_SECONDS * 50):
            peak = max(peak, resident_mb(pid))
            time.sleep(0.02)
    return peak


def _first_scans(scratch: Path, root: Path, entries: int) -> tuple[float, float]:
    """The peak also covers a second scan, which loads the checkpoint, and then the daemon."""
    setup, results = Setup(scratch / "site", root), []
    for _ in range(ROUNDS):
        setup.forget()
        results.append(_scan(setup, entries))
    peak = max(*(peak for _, peak in [*results, _scan(setup, 0)]), _daemon_peak(setup))
    setup.forget()
    return statistics.median(seconds for seconds, _ in results), peak


def million(scratch: Path) -> Iterator[Row]:
    """The trees are on a tmpfs: some hosts drop cached pages within a minute, which is less than a pass."""
    with tempfile.TemporaryDirectory(prefix="compsuite-bench-", dir="/dev/shm") as trees:
        tenth, _ = _first_scans(scratch, hundred_thousand(Path(trees)), 101_000)
        for folders, where in ((10_000, "in 10,000 folders"), (1, "in one folder")):
            root = small_files(Path(trees, "million"), 1_000_000, folders)
            seconds, peak = _first_scans(scratch, root, 1_000_000 + folders)
            yield Row(f"1,000,000 files {where}: peak memory", "all processes", peak, 500, " MB")
            measured = f"{seconds:.1f} µs; {tenth * 10:.1f} µs at 100,000"
            yield Row(f"1,000,000 files {where}: time per file", measured, seconds / (tenth * 10), 1.2)
            shutil.rmtree(root)
