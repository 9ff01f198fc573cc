"""The worker processes: started on demand, never waited for, and killed when they stop answering."""

import contextlib
import marshal
import os
import select
import socket
import subprocess
from collections import Counter
from collections.abc import Hashable
from typing import Any, Protocol

from compsuite.programs import python_command
from compsuite.watcher.worker.protocol import FAILED, HEADER_BYTES, PART, frame

STALL_SECONDS = 10
SPARE_IDLE_SECONDS = 30
RECEIVE_BYTES = 1 << 20
CORES = min(
    8, max(2, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 2)
)


class Job(Protocol):
    @property
    def lane(self) -> Hashable:
        """Each lane has its own share of workers, so that one that hangs takes none from the others."""

    def is_paused(self) -> bool:
        """While it is, its messages are left unread, and so its worker waits."""

    def receive(self, tag: int, payload: Any) -> None: ...


Message = tuple[Job, int, Any]


class _Worker:
    def __init__(self, shared_fds: tuple[int, ...]) -> None:
        self.shared_fds = shared_fds
        self.socket, theirs = socket.socketpair()
        with theirs:
            # A group of its own keeps the terminal's Ctrl-C away from it.
            self.process = subprocess.Popen(
                python_command("compsuite.watcher.worker.main"),
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                pass_fds=shared_fds,
                process_group=0,
            )
        self.socket.setblocking(False)
        self.job: Job | None = None
        self.silent_seconds = 0.0
        self.unsent = b""
        self.received = bytearray()

    def exchange(self) -> list[tuple[int, Any]]:
        """Send and receive what can be without waiting. Raises OSError if the worker is gone."""
        with contextlib.suppress(BlockingIOError):
            if self.unsent:
                self.unsent = self.unsent[self.socket.send(self.unsent) :]
                return []
            if not (data := self.socket.recv(RECEIVE_BYTES)):
                raise ConnectionResetError
            self.received += data
            self.silent_seconds = 0
        messages = []
        while (end := HEADER_BYTES + int.from_bytes(self.received[:HEADER_BYTES], "little")) <= len(
            self.received
        ):
            messages.append(marshal.loads(self.received[HEADER_BYTES:end]))
            del self.received[:end]
        return messages


class Pool:
    def __init__(self) -> None:
        self.shared_fds: tuple[int, ...] = ()
        self._workers: list[_Worker] = []
        self._busy: Counter[Hashable] = Counter()
        self._unreaped: list[tuple[Hashable, subprocess.Popen[bytes]]] = []

    @property
    def is_idle(self) -> bool:
        return all(worker.job is None for worker in self._workers)

    def warm_up(self) -> None:
        """Let the first workers start while the caller still has other things to do."""
        self._workers += (_Worker(self.shared_fds) for _ in range(2))

    def has_room(self, lane: Hashable, share: int) -> bool:
        return self._busy[lane] < share

    def submit(self, job: Job, request: Any) -> None:
        idle = (w for w in self._workers if w.job is None and w.shared_fds == self.shared_fds)
        if (worker := next(idle, None)) is None:
            self._workers.append(worker := _Worker(self.shared_fds))
        worker.job, worker.silent_seconds, worker.unsent = job, 0, frame(request)
        self._busy[job.lane] += 1
        with contextlib.suppress(OSError):
            worker.exchange()

    def collect(self, timeout: float, wake_fd: int | None = None) -> list[Message]:
        """Wait until a worker has something to say, `wake_fd` is readable, or the time is up."""
        poller = select.poll()
        heard = {w.socket.fileno(): w for w in self._workers if not (w.job and w.job.is_paused())}
        for fd, worker in heard.items():
            poller.register(fd, select.POLLOUT if worker.unsent else select.POLLIN)
        if wake_fd is not None:
            poller.register(wake_fd, select.POLLIN)
        messages: list[Message] = []
        for fd, _ in poller.poll(timeout * 1000):
            if fd in heard:
                messages += self._hear(heard[fd])
        return messages

    def age(self, seconds: float) -> list[Message]:
        """Let time pass: give up on stuck workers, and let spare ones go."""
        messages = []
        for worker in list(self._workers):
            worker.silent_seconds += 0 if worker.job and worker.job.is_paused() else seconds
            if worker.job and worker.silent_seconds > STALL_SECONDS:
                messages += self._remove(worker, f"no answer within {STALL_SECONDS} seconds", hung=True)
            elif worker.silent_seconds > SPARE_IDLE_SECONDS and len(self._workers) > 1:
                self._remove(worker, "")
        for lane, process in [item for item in self._unreaped if item[1].poll() is not None]:
            self._unreaped.remove((lane, process))
            self._busy[lane] -= 1
        return messages

    def cancel(self) -> None:
        """Ask the busy workers to report what they have."""
        for worker in self._workers:
            if worker.job:
                worker.process.terminate()

    def close(self) -> list[Message]:
        messages = [message for w in list(self._workers) for message in self._remove(w, "stopped")]
        for _, process in self._unreaped:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
        self._unreaped.clear()
        return messages

    def _hear(self, worker: _Worker) -> list[Message]:
        try:
            received = worker.exchange()
        except (OSError, ValueError, EOFError):
            return self._remove(worker, "a worker process died")
        job = worker.job
        if job is None:
            return []
        if received and received[-1][0] != PART:
            worker.job = None
            self._busy[job.lane] -= 1
        return [(job, tag, payload) for tag, payload in received]

    def _remove(self, worker: _Worker, why: str, hung: bool = False) -> list[Message]:
        self._workers.remove(worker)
        worker.socket.close()
        worker.process.kill()
        # It keeps its place in the lane until it is really gone, or a mount that no signal
        # can interrupt would collect one process after another.
        lane = worker.job.lane if worker.job else None
        self._busy[lane] += worker.job is None
        self._unreaped.append((lane, worker.process))
        return [(worker.job, FAILED, (why, hung))] if worker.job else []
