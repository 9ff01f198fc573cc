"""Checks on where the roots, the log folder, the keys and the config lie in relation to each other."""

import contextlib
import itertools
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from compsuite.config.model import Config
from compsuite.paths.tree import is_within

RESOLVE_SECONDS = 2


def real_root(root: str) -> str:
    """The root with its symlinks resolved, or as written if it lies on a mount that does not answer."""
    answers = [root]
    thread = threading.Thread(target=lambda: answers.append(os.path.realpath(root)), daemon=True)
    try:
        thread.start()
    except RuntimeError:  # The limit on processes is reached.
        return root
    thread.join(RESOLVE_SECONDS)
    return answers[-1]


def under_its_root(typed: str, roots: list[str]) -> str:
    """Return a typed path as events spell it, even if it was typed with its root's symlinks resolved."""
    path = os.path.abspath(typed)
    if not any(is_within(path, root) for root in roots):
        real = real_root(path)
        for root in roots:
            if is_within(real, place := real_root(root)):
                return root + real[len(place) :]
    return path


def sink_secrets(effective: dict[str, Any]) -> list[str]:
    files = [sink.get("secret_file") or sink.get("url_file") for sink in effective["sinks"]]
    return list(filter(None, [*files, effective.get("replica", {}).get("credentials_file")]))


class OwnFiles:
    """CompSuite's own files, which no root may contain: the log folder, the key and the sinks' secrets.

    The config is checked for that when it is loaded, but a symlink or a mount can later make a root lead
    elsewhere. The watcher then checks it again with this class.
    """

    def __init__(self, effective: dict[str, Any]) -> None:
        self._logs = os.path.realpath(effective["logs"]["dir"])
        self._paths = {self._logs: "the log folder", os.path.realpath(effective["seal"]["key"]): "the key"}
        self._paths |= {real_root(secret): "a sink's secret" for secret in sink_secrets(effective)}

    def conflict(self, real: str, device_and_inode: tuple[int, int]) -> str | None:
        """Why the folder with this real path must not be watched, or None if it may be.

        The device and inode are needed because a bind mount does not show in the path.
        """
        if is_within(real, self._logs):
            return "it now leads into the log folder"
        for path, what in self._paths.items():
            if is_within(path, real) or device_and_inode in _folders_above(path):
                return f"it now leads to a folder that holds {what}"
        return None


def _folders_above(path: str) -> Iterator[tuple[int, int]]:
    """The device and inode of the path, and of each folder above it on the same device."""
    with contextlib.suppress(OSError):
        device = os.stat(path).st_dev
        for found in map(Path.stat, (Path(path), *Path(path).parents)):
            if found.st_dev == device:
                yield device, found.st_ino


def placement_problems(config: Config, file: str) -> Iterator[str]:
    """The reasons to refuse the config at the path `file` because one of its paths lies inside another."""
    roots = [(root, real_root(root)) for root in config.watch.roots]
    logs = os.path.realpath(config.logs.dir)
    key = os.path.realpath(config.seal.key)
    for (one, real_one), (other, real_other) in itertools.permutations(roots, 2):
        if is_within(real_one, real_other) or is_within(one, other):
            yield f"watch.roots: {one} is the same as, or inside, {other}; list only the outer folder"
    for root, real in roots:
        if is_within(logs, real):
            yield f"logs.dir: {config.logs.dir} is inside the root {root}; it must lie outside every root"
        if is_within(key, real):
            yield f"seal.key: {config.seal.key} is inside the root {root}; it must lie outside every root"
        if is_within(real, logs):
            yield f"watch.roots: {root} is inside the log folder {config.logs.dir}; move one of them"
    for path in (config.seal.key, *config.seal.previous_keys):
        if is_within(os.path.realpath(path), logs):
            yield f"seal: the key {path} is inside the log folder {config.logs.dir}; keep keys outside it"
    for secret in filter(None, (sink.secret_path for sink in config.sinks)):
        if any(is_within(real_root(secret), folder) for folder in (logs, *(real for _, real in roots))):
            yield f"sinks: the secret {secret} is inside a root or the log folder; keep it beside the config"
    for name, own in (("url", config.replica.folder), ("credentials_file", config.replica.credentials_file)):
        if own and any(is_within(real_root(own), folder) for folder in (logs, *(real for _, real in roots))):
            yield f"replica.{name}: {own} is inside a root or the log folder; it must lie outside them"
    if is_within(os.path.realpath(file), logs):
        yield f"logs.dir: {config.logs.dir} holds this config; give the logs a folder of their own"
