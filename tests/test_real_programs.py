"""The daemon as a subprocess, while real programs work in its roots."""

import email
import subprocess
import unittest
from pathlib import Path

WORK = """
set -e
cp -r "$1" outputs/copy
tar -C "$2" -cf - . | tar -C voice_logs -xf -
find outputs/copy -name '*.py' -exec sed -i 's/import/IMPORT/' {} +
mv outputs/copy/mime voice_logs/moved
rsync -a --delete "$1/" outputs/synced/
mv outputs/copy outputs/renamed
rm -r outputs/synced/mime voice_logs/*.py
"""


def test_the_audit_log_ends_equal_to_sha256sum(site, backend):
    daemon = site.spawn()
    trees = [Path(module.__file__).parent for module in (email, unittest)]
    subprocess.run(["sh", "-c", WORK, "sh", *trees], check=True)
    daemon.settle()
    daemon.stop()
    sums = subprocess.check_output(
        ["find", *site.roots, "-type", "f", "-exec", "sha256sum", "{}", "+"], text=True
    )
    told = [f"{content}  {path}" for path, (kind, content, _) in site.replayed().items() if kind == "file"]
    assert sorted(told) == sorted(sums.splitlines())
    assert len(told) > 40
    site.news()
    site.scan()
    assert site.news() == []
