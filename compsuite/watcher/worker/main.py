"""The fork server, which starts the workers, and the loop that each worker runs.

Forking a process that has done its imports is far cheaper than starting an interpreter. It also keeps a
running daemon on its own code while the installed package is upgraded or moved.
"""

import contextlib
import os
import signal
import socket
import traceback
from typing import Any

from compsuite.errors import describe
from compsuite.watcher.worker.channel import Channel
from compsuite.watcher.worker.folders import FolderOpener
from compsuite.watcher.worker.listing import list_folders
from compsuite.watcher.worker.probing import probe_paths
from compsuite.watcher.worker.protocol import (
    CANNOT_OPEN,
    CHECK_VOLUMES,
    DONE,
    LIST,
    OTHER_FOLDER,
    STARTED,
    Target,
)
from compsuite.watcher.worker.volume import describe_folder, folder_id_of, has_folder_id


def serve() -> None:
    """Fork a worker for each message on standard input, until the daemon is gone.

    A message carries the worker's socket, and the inotify descriptor if there is one. If the fork fails,
    the daemon sees that socket close with no STARTED on it.
    """
    # A service manager signals every process of the unit. SIGIO comes when a writer meets a worker's lease.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGIO):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, lambda *_: _reap(os.WNOHANG))
    with socket.socket(fileno=0) as requests, contextlib.suppress(ConnectionError):
        while fds := socket.recv_fds(requests, 1, 2)[1]:
            with contextlib.suppress(OSError):
                if os.fork() == 0:
                    _work(*fds)
            for fd in fds:
                os.close(fd)
    _reap(0)
    os._exit(0)


def _reap(options: int) -> None:
    """Collect the workers that have ended, so that their CPU time counts as the daemon's."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, options)[0]:
            pass


def _work(connection: int, inotify: int | None = None) -> None:
    """Answer one request after another. It never returns into the fork server's code."""
    try:
        os.dup2(connection, 0)
        os.close(connection)
        channel = Channel(inotify)
        channel.send(STARTED, os.getpid())
        while request := channel.receive():
            kind, target, arguments = request
            if kind == CHECK_VOLUMES:
                _check_volumes(channel, target)
            else:
                _run_job(channel, kind, target, arguments)
    except ConnectionError:
        pass
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def _check_volumes(channel: Channel, volumes: list[Target]) -> None:
    changed = []
    for root, volume, folder_id, _ in volumes:
        changed += [] if has_folder_id(root, volume, folder_id) else [volume]
        channel.ping()
    channel.send(DONE, changed)


def _run_job(channel: Channel, kind: int, target: Target, arguments: Any) -> None:
    """Run a job. It first checks its volume, so that a dropped mount is never taken for deletions."""
    root, volume, folder_id, sample = target
    with contextlib.ExitStack() as stack:
        try:
            folders = stack.enter_context(contextlib.closing(FolderOpener(root, volume)))
            if folder_id_of(folders.top) != folder_id:
                channel.send(OTHER_FOLDER, tuple(describe_folder(folders, sample, channel)))
                return
        except OSError as error:
            channel.send(CANNOT_OPEN, (error.errno, describe(error)))
            return
        (list_folders if kind == LIST else probe_paths)(channel, folders, *arguments)
