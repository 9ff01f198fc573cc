"""One-pass commands against AIDE, hashdeep, OpenSSL, find and jq."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Row, medians
from benchmarks.setups import COMPSUITE, Setup, hundred_thousand, recorded

AIDE_CONFIG = """database_in=file:{database}
database_out=file:{database}.new
num_workers=2
{root} p+u+g+s+m+c+i+sha256
"""


def small_files(scratch: Path) -> Iterator[Row]:
    root = hundred_thousand(scratch)
    setup = Setup(scratch / "site", root)
    (scratch / "aide.conf").write_text(AIDE_CONFIG.format(database=scratch / "aide.db", root=root))
    aide = ["aide", "-c", str(scratch / "aide.conf")]
    ours, init, hashdeep = medians(
        setup.command("scan"),
        [*aide, "--init"],
        ["hashdeep", "-j2", "-c", "sha256", "-r", root],
        says=recorded(101_000),
        before=lambda number: None if number else setup.forget(),
    )
    measured = f"{ours:.2f} s; `aide --init` {init:.2f} s; hashdeep {hashdeep:.2f} s"
    yield Row("First `scan`, 100,000 small files", measured, ours / init, 0.9)

    ours, jq = medians(
        setup.command("verify"),
        ["jq", "-c", ".seq", *setup.logs.glob("provenance/*.ndjson")],
        says="101,000 events",
    )
    yield Row("`verify` of those logs", f"{ours:.2f} s; `jq -c .seq` {jq:.2f} s", ours / jq, 0.75)

    (scratch / "aide.db.new").rename(scratch / "aide.db")
    ours, find, check = medians(
        setup.command("scan"), ["find", root, "-printf", "%s %C@"], [*aide, "--check"], says=recorded(0)
    )
    measured = f"{ours:.2f} s; `find` {find:.2f} s; `aide --check` {check:.2f} s"
    yield Row("`scan` with nothing changed", measured, ours / find, 4)


def large_files(scratch: Path) -> Iterator[Row]:
    root = scratch / "large"
    root.mkdir()
    for number in range(64):
        (root / f"{'ab'[number % 2]}{number}.wav").write_bytes(os.urandom(32 << 20))
    setup = Setup(scratch / "site", root)
    both = 'openssl dgst -sha256 "$1"/a* & openssl dgst -sha256 "$1"/b*; wait'
    ours, openssl = medians(
        setup.command("scan"),
        ["sh", "-c", both, "sh", root],
        says=recorded(64),
        before=lambda _: setup.forget(),
    )
    yield Row(
        "First `scan`, 64 files of 32 MiB",
        f"{ours:.2f} s; two `openssl dgst` {openssl:.2f} s",
        ours / openssl,
        1.5,
    )
    shutil.rmtree(root)


def help_text(_: Path) -> Iterator[Row]:
    yield Row("`compsuite --help`", "", medians([COMPSUITE, "--help"], says="verify")[0], 0.25, " s")
