"""Usage: python -m benchmarks [NAME...]. It needs about 5 GB under $TMPDIR, and 8 GB in /dev/shm."""

import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import aging, live, scale, scans

BENCHMARKS = {
    "small": scans.small_files,
    "large": scans.large_files,
    "latency": live.latency,
    "burst": live.burst,
    "idle": live.idle,
    "million": scale.million,
    "growth": aging.growth,
    "year": aging.year,
    "help": scans.help_text,
}
PEERS = ("aide", "hashdeep", "watchman", "jq", "openssl")


def main(names: list[str]) -> None:
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from: {', '.join(BENCHMARKS)}")
    if missing := [peer for peer in PEERS if not shutil.which(peer)]:
        sys.exit(f"First install the peers: apt-get install {' '.join(missing)}")
    print("| Work | Measured | Figure | Target | |\n|---|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory(prefix="compsuite-bench-") as scratch:
        for name in names or BENCHMARKS:
            for row in BENCHMARKS[name](Path(scratch)):
                print(row, flush=True)


main(sys.argv[1:])
