"""Removing versions: by age, for room, and on request. A file is removed first, and then that is recorded."""

import itertools
import time
from collections.abc import Iterable, Iterator

from compsuite.content.keeper import MAX_VERSIONS, Keeper
from compsuite.content.records import evict_records
from compsuite.content.store import ContentStore
from compsuite.records import layout
from compsuite.records.times import DAY_SECONDS, seconds_of
from compsuite.services import ServiceContext
from compsuite.state.content import ERASE_NOW
from compsuite.timers import Backoff

# A step removes files for this long, so that the recording goes on meanwhile. If new versions come faster
# than that, the store grows to OVERFULL times its limit, and steps then take the longer time.
STEP_SECONDS = 0.025
OVERFULL = 1.1
OVERFULL_STEP_SECONDS = 0.25
# Each round costs a sync and a commit, so the versions that a full store must lose are collected.
ROOM_PAUSE_SECONDS = 0.2
AGE_PAUSE_SECONDS = 10
FAILURE_PAUSE_SECONDS = 60


class Eviction:
    """Keeps the store within `max_total` and `keep_days`."""

    def __init__(self, context: ServiceContext, store: ContentStore, keeper: Keeper) -> None:
        self.problem: str | None = None
        """Why the last removal could not remove all that it tried."""
        self._context = context
        self._kept = context.state.content
        self._store = store
        self._keeper = keeper
        self._room_pause = Backoff(context.clock, ROOM_PAUSE_SECONDS)
        self._age_pause = Backoff(context.clock, AGE_PAUSE_SECONDS)
        self._checked_day = ""

    @property
    def is_busy(self) -> bool:
        """Whether versions may be due to go. While removals fail, nothing waits for them."""
        return not self.problem and (self._is_too_full() or (bool(self._kept.retired) and self._is_age_due))

    def check_soon(self) -> None:
        self._age_pause.reset()
        self._room_pause.reset()

    def step(self) -> None:
        if self._kept.retired and self._is_age_due:
            self._checked_day = self._context.state.position.day
            if all(self._evict(self._retired_by(moment), cause) for cause, moment in self._age_limits()):
                self._age_pause.pause()
            else:
                self._age_pause.reset()
        if self._room_pause.is_due and self._is_too_full():
            self._make_room()

    def erase(self) -> bool:
        """Remove some of the versions that must go at once, and return whether all have been tried."""
        return self._evict(self._retired_by(ERASE_NOW), "erased")

    def record_lost(self, versions: list[str]) -> None:
        """Record that these versions have no file."""
        self._context.record(*evict_records(versions, "missing"))

    @property
    def _is_age_due(self) -> bool:
        return self._age_pause.is_due or self._checked_day != self._context.state.position.day

    def _age_limits(self) -> Iterator[tuple[str, float]]:
        """Each cause, with the time up to which the versions must have been retired to go for it."""
        yield "erased", ERASE_NOW
        if days := self._context.config.content.keep_days:
            yield "keep_days", time.time() - days * DAY_SECONDS
        # Without its events a version can be neither shown nor forgotten.
        if (base := self._context.state.logs.base) and (day := layout.BASE_FILE.search(base[0])):
            yield "pruned", seconds_of(f"{day[1]}T23:59:59.000000Z")

    def _retired_by(self, moment: float) -> Iterator[str]:
        return (version for version, at in self._kept.retired.items() if at <= moment)

    def _is_too_full(self, factor: float = 1) -> bool:
        limit = self._context.config.content.max_total
        return self._kept.total_bytes > limit * factor or len(self._kept.sizes) > MAX_VERSIONS * factor

    def _make_room(self) -> None:
        """Evict the retired versions, oldest first. Current ones go only when the limit has been lowered."""
        kept, limit = self._kept, self._context.config.content.max_total
        current = (it for it in kept.sizes if it not in kept.retired)
        is_lowered = kept.total_bytes - kept.retired_bytes > limit
        lost: dict[str, int] = {}

        def excess() -> Iterator[str]:
            size, count = kept.total_bytes, len(kept.sizes)
            for version in itertools.chain(kept.retired, current if is_lowered else ()):
                if size <= limit and count <= MAX_VERSIONS:
                    return
                size, count = size - kept.sizes[version], count - 1
                if version not in kept.retired:
                    lost[version] = kept.sizes[version]
                yield version

        seconds = OVERFULL_STEP_SECONDS if self._is_too_full(OVERFULL) else STEP_SECONDS
        if self._evict(excess(), "max_total", seconds):
            self._room_pause.failed(FAILURE_PAUSE_SECONDS if self.problem else 0)
        if lost:
            self._keeper.note_lost(lost, None)

    def _evict(self, versions: Iterable[str], cause: str, seconds: float = STEP_SECONDS) -> bool:
        """Remove versions for at most so long, record that, and return whether all have been tried."""
        rest = iter(versions)
        if (first := next(rest, None)) is None:
            return True
        deadline = self._context.clock() + seconds
        gone, self.problem = self._store.remove(itertools.chain([first], rest), deadline)
        is_done = not gone or next(rest, None) is None
        self._context.record(*evict_records(gone, cause))
        return is_done
