"""The fork server, which starts the workers, and a worker's life.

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
from compsuite.watcher.worker.folders import Folders
from compsuite.watcher.worker.listing import list_folders
from compsuite.watcher.worker.probing import look_at_paths
from compsuite.watcher.worker.protocol import CHECK, DONE, LIST, OTHER, REFUSED, STARTED
from compsuite.watcher.worker.volume import Token, describe_folder, has_token, token_of

Target = tuple[str, str, Token | None, list[str]]


def serve() -> None:
    """Fork a worker for each message on standard input, until the daemon is gone.

    A message carries the worker's socket, and the inotify descriptor if there is one. If the fork fails,
    the daemon sees that socket close with no STARTED on it.
    """
    # A service manager signals every process of the unit. SIGIO comes when a writer meets a probe's lease.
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


def _work(line: int, inotify: int | None = None) -> None:
    """Answer one request after another. It never returns into the fork server's code."""
    try:
        os.dup2(line, 0)
        os.close(line)
        channel = Channel(inotify)
        channel.send(STARTED, os.getpid())
        while request := channel.receive():
            kind, volume, arguments = request
            if kind == CHECK:
                _check(channel, volume)
            else:
                _answer(channel, kind, volume, arguments)
    except ConnectionError:
        pass
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def _check(channel: Channel, volumes: list[Target]) -> None:
    changed = []
    for root, volume, token, _ in volumes:
        changed += [] if has_token(root, volume, token) else [volume]
        channel.ping()
    channel.send(DONE, changed)


def _answer(channel: Channel, kind: int, target: Target, arguments: Any) -> None:
    """Every job first checks its volume, so that a dropped mount is never taken for deletions."""
    root, volume, token, sample = target
    with contextlib.ExitStack() as stack:
        try:
            folders = stack.enter_context(contextlib.closing(Folders(root, volume)))
            if token_of(folders.top) != token:
                channel.send(OTHER, tuple(describe_folder(folders, sample, channel)))
                return
        except OSError as error:
            channel.send(REFUSED, (error.errno, describe(error)))
            return
        (list_folders if kind == LIST else look_at_paths)(channel, folders, *arguments)
