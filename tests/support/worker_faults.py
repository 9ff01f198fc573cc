"""Fault injection in the watcher's worker processes, which read from a file what is to fail."""

import os

HOOK = """
import os, sys

def fail_if_listed(name):
    with open(os.environ["FAULTS"]) as faults:
        for line in faults:
            number, wanted = line.split()
            if name.endswith(wanted):
                raise OSError(int(number), os.strerror(int(number)))

def scandir(fd, real=os.scandir):
    if isinstance(fd, int):
        fail_if_listed(os.readlink(f"/proc/self/fd/{fd}"))
    return real(fd)

def pread(fd, *rest, real=os.pread):
    fail_if_listed(os.readlink(f"/proc/self/fd/{fd}"))
    return real(fd, *rest)

os.scandir, os.pread = scandir, pread
"""


def hook_workers(site, monkeypatch, code):
    """Run the code at the start of each Python that the test starts from now on."""
    (site.outside / "sitecustomize.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(site.outside), prepend=os.pathsep)


def inject_worker_faults(site, monkeypatch):
    """Return a function `fail(name=errno)`, which sets the names that workers cannot read or list."""
    hook_workers(site, monkeypatch, HOOK)
    monkeypatch.setenv("FAULTS", str(site.outside / "faults"))

    def fail(**numbers):
        (site.outside / "next").write_text("".join(f"{number} {name}\n" for name, number in numbers.items()))
        os.rename(site.outside / "next", site.outside / "faults")

    fail()
    return fail
