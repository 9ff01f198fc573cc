"""Fault injection in the test process: fail the Nth call that changes the log folder."""

import contextlib
import errno
import os
import shutil

CALLS = ("pwrite", "fsync", "rename", "unlink", "ftruncate")


class Crash(BaseException):
    """A simulated crash, which nothing in the product may catch. Every later call raises it too."""


class FaultInjector:
    """While it is entered, makes the `CALLS` fail from call number `at` on.

    `fault` is "crash", "short" (half a write, then ENOSPC) or an errno's name, and lasts `length` calls.
    `failed` lists the calls that were made to fail.
    """

    def __init__(self, fault, at, length=1):
        self.fault, self.at, self.length = fault, at, length
        self.calls = 0
        self.failed = []

    def __enter__(self):
        self._real = {name: getattr(os, name) for name in CALLS}
        for name in CALLS:
            setattr(os, name, lambda *args, name=name, **options: self._call(name, args, options))
        return self

    def __exit__(self, kind, *_):
        for name, function in self._real.items():
            setattr(os, name, function)
        return kind is Crash

    def _call(self, name, args, options):
        self.calls += 1
        late = self.calls - self.at
        if late < 0 or (self.fault != "crash" and late >= self.length + (self.fault == "short")):
            return self._real[name](*args, **options)
        self.failed.append(name)
        if late == 0 and name == "pwrite" and self.fault in ("crash", "short"):
            fd, data, offset = args
            written = self._real[name](fd, data[: len(data) // 2], offset)
            if self.fault == "short":
                return written
        if self.fault == "crash":
            raise Crash
        number = getattr(errno, self.fault, errno.ENOSPC)
        raise OSError(number, os.strerror(number))


@contextlib.contextmanager
def restored(folder, copy):
    """Put the folder back afterwards as it is now."""
    shutil.copytree(folder, copy, ignore=shutil.ignore_patterns(".control"))
    yield
    shutil.rmtree(folder)
    copy.rename(folder)
