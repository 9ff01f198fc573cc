"""A worker's life: one request after another, until the loop is gone."""

import contextlib
import os
from typing import Any

from compsuite.errors import describe
from compsuite.watcher.worker.channel import Channel
from compsuite.watcher.worker.folders import Folders, is_empty
from compsuite.watcher.worker.listing import list_folders
from compsuite.watcher.worker.looking import look_at_paths
from compsuite.watcher.worker.protocol import LIST, OTHER, REFUSED


def serve() -> None:
    channel = Channel()
    with contextlib.suppress(ConnectionError):
        while request := channel.receive():
            _answer(channel, *request)


def _answer(
    channel: Channel, kind: int, root: str, volume: str, identity: tuple[int, int] | None, arguments: Any
) -> None:
    """Every job first checks its volume, so that a dropped mount is never taken for deletions."""
    with contextlib.ExitStack() as stack:
        try:
            folders = stack.enter_context(contextlib.closing(Folders(root, volume)))
            found = os.fstat(folders.top)
            if (found.st_dev, found.st_ino) != identity:
                channel.send(OTHER, (found.st_dev, found.st_ino, is_empty(folders.top)))
                return
        except OSError as error:
            channel.send(REFUSED, (error.errno, describe(error)))
            return
        (list_folders if kind == LIST else look_at_paths)(channel, folders, *arguments)
