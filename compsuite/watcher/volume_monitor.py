"""Checking that the volumes with events are still there. No event tells of a link that is pointed elsewhere,
or of a rename above a root."""

from collections.abc import Callable
from typing import Any

from compsuite.watcher.pool import Lane, Pool
from compsuite.watcher.volumes import Volumes
from compsuite.watcher.worker.protocol import CHECK, DONE, PART


class VolumeCheck:
    """One job serves all the volumes, so that many idle roots cost little more than one."""

    lane = Lane("check", "", "", False)

    def __init__(self, pool: Pool, volumes: Volumes, explore: Callable[[str], None]) -> None:
        self._pool = pool
        self._volumes = volumes
        self._explore = explore
        self._waiting: list[tuple[str, str]] = []
        self._checked: list[str] = []

    def request(self, places: list[tuple[str, str]]) -> None:
        """Each place is a root and a volume in it."""
        self._waiting = places

    def dispatch(self) -> None:
        if self._waiting and self._pool.has_room(self.lane, 1):
            places, self._waiting = [it for it in self._waiting if self._volumes.is_root(it[0])], []
            self._checked = [volume for _, volume in places]
            self._pool.submit(self, (CHECK, [self._volumes.target(*place) for place in places], None))

    def is_paused(self) -> bool:
        return False

    def receive(self, tag: int, payload: Any) -> None:
        """The listing of a volume that has changed says what is wrong with it. A hang may lie with any."""
        for volume in () if tag == PART else payload if tag == DONE else self._checked:
            self._explore(volume)
