"""The health of the roots and the sinks, as `status` and the metrics both tell it."""

from typing import NamedTuple

from compsuite.paths.tree import is_within
from compsuite.state.state import State


class RootHealth(NamedTuple):
    path: str
    health: str
    """`ok`, `lost`, `first-scan` or `watch-limit`."""
    lost: list[str]
    """The root itself, or mounts below it."""


class SinkHealth(NamedTuple):
    name: str
    backlog: int
    failing: bool


def sink_health(state: State) -> list[SinkHealth]:
    return [SinkHealth(name, queue.backlog, queue.failing) for name, queue in state.sinks.queues.items()]


def root_health(state: State) -> list[RootHealth]:
    coverage, roots = state.coverage, []
    for root in state.config["watch"]["roots"] if state.config else ():
        if lost := [volume for volume in coverage.lost if is_within(volume, root)]:
            health = "lost"
        elif root not in coverage.baselined:
            health = "first-scan"
        else:
            health = "watch-limit" if root in coverage.at_watch_limit else "ok"
        roots.append(RootHealth(root, health, lost))
    return roots
