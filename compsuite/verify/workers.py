"""Examining a long ledger on several cores, with the same results in the same order.

A child is forked for each job, and so has its bytes at no cost. A pool would take longer to start, and to
feed through its pipes, than most ledgers take to check.
"""

import contextlib
import os
import pickle
import signal
import threading
from collections import deque
from collections.abc import Iterable, Iterator

from compsuite.verify.commits import Batch, Commit, examine

JOB_BYTES = 8 << 20
# What a batch's result weighs, however few its bytes.
RESULT_BYTES = 2 << 10
MAX_CHILDREN = 5


def examined(batches: Iterable[Batch]) -> Iterator[tuple[Batch, Commit]]:
    children: deque[_Child] = deque()
    job: list[Batch] = []
    size, allowed = 0, _children_allowed()
    try:
        for batch in batches:
            job.append(batch)
            size += len(batch.data) + RESULT_BYTES
            if size >= JOB_BYTES:
                children.append(_Child(job, fork=bool(allowed)))
                job, size = [], 0
            if children and len(children) >= allowed:
                yield from children.popleft().results()
        if children:
            children.append(_Child(job, fork=True))
            job = []
        while children:
            yield from children.popleft().results()
        yield from zip(job, map(examine, job), strict=True)
    finally:
        for child in children:
            child.end()


def _children_allowed() -> int:
    """One more than the cores, so that none idles between jobs. A fork could copy another thread's lock."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores + 1, MAX_CHILDREN) if cores > 1 and threading.active_count() == 1 else 0


class _Child:
    """If it cannot be started or does not finish, its job is done in this process."""

    def __init__(self, job: list[Batch], *, fork: bool) -> None:
        self._job, self._pid = job, 0
        self._pipe, answer = os.pipe()
        with contextlib.suppress(OSError), open(answer, "wb") as stream:
            if fork and not (pid := os.fork()):
                try:
                    pickle.dump([examine(batch) for batch in job], stream)
                    stream.flush()
                finally:
                    os._exit(0)
            self._pid = pid if fork else 0

    def results(self) -> Iterator[tuple[Batch, Commit]]:
        commits: Iterable[Commit]
        try:
            with open(self._pipe, "rb", closefd=False) as stream:
                commits = pickle.load(stream)
        except (EOFError, pickle.UnpicklingError):
            commits = map(examine, self._job)
        finally:
            self.end()
        return zip(self._job, commits, strict=True)

    def end(self) -> None:
        os.close(self._pipe)
        if self._pid:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                if not os.waitpid(self._pid, os.WNOHANG)[0]:
                    os.kill(self._pid, signal.SIGKILL)
                    os.waitpid(self._pid, 0)
