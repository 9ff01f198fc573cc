"""Where the roots, the log folder, the key and the config may lie in relation to each other."""

import itertools
import os
import threading
from collections.abc import Iterator

from compsuite.config.model import Config
from compsuite.paths.tree import is_within

RESOLVE_SECONDS = 2


def real_root(root: str) -> str:
    """The root with its symlinks resolved, or as written if it lies on a mount that does not answer."""
    answers = [root]
    thread = threading.Thread(target=lambda: answers.append(os.path.realpath(root)), daemon=True)
    thread.start()
    thread.join(RESOLVE_SECONDS)
    return answers[-1]


def misplacements(config: Config, file: str) -> Iterator[str]:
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
    if is_within(os.path.realpath(file), logs):
        yield f"logs.dir: {config.logs.dir} holds this config; give the logs a folder of their own"
