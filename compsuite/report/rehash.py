"""How often the ledger shows that every file was hashed again in the period.

A *round* hashes every file once. It is one `scan --full`, or `rehash_days` worth of the rolling rehash, each
SCAN `rehash` record of which stands for the share of the files that was due since the one before.
"""

import contextlib
from typing import Any

from compsuite.paths.roots import Roots
from compsuite.paths.tree import nearest
from compsuite.records.fields import Event, Record
from compsuite.records.record import MALFORMED
from compsuite.records.times import DAY_SECONDS, seconds_of
from compsuite.report.scope import rehash_days_of
from compsuite.state.state import State


class RehashTally:
    """Counts the rounds that lie wholly in the period."""

    def __init__(self, earlier: State) -> None:
        self.rounds = 0
        self.last_round_ts = ""
        self.reads = 0
        """How many times an unchanged file was hashed again."""
        self.progress = 0.0
        """How much of the next round is done, from 0 to 1."""
        self._through = earlier.coverage.rehashed_through
        self._lost = set(earlier.coverage.lost)
        self._roots: list[str] = []
        self._days = 0.0
        self._days_of_progress = 0.0
        """The `rehash_days` under which `progress` was made. Another value gives the files another order."""
        self._fully_scanned: set[str] = set()
        with contextlib.suppress(*MALFORMED):
            self.add_config(earlier.config or {})

    def add_config(self, config: dict[str, Any]) -> None:
        self._roots, self._days = Roots.of(config).top_folders, rehash_days_of(config)
        self._lost = {path for path in self._lost if nearest(path, self._roots)}

    def add_run_start(self) -> None:
        self._fully_scanned.clear()

    def add_system_event(self, event: Event) -> None:
        if event["rule"] == "root-lost":
            self._lost.add(event["path"])
        elif event["rule"] == "root-restored":
            self._lost.discard(event["path"])

    def add_scan(self, record: Record, ts: str, in_period: bool) -> None:
        if record["detail"] == "rehash":
            previous, self._through = self._through, record["through"]
            if in_period and previous and self._days:
                self._add_slice((seconds_of(record["through"]) - seconds_of(previous)) / DAY_SECONDS, ts)
        elif record["detail"] == "pass" and record.get("full") and in_period and not self._lost:
            self._fully_scanned.add(record["target"])
            if self._fully_scanned >= set(self._roots):
                self._end_round(ts, 0)

    def _add_slice(self, days: float, ts: str) -> None:
        if self._days != self._days_of_progress:
            self.progress, self._days_of_progress = 0, self._days
        if self._lost or days < 0:
            # The files of a lost volume were skipped, or the clock went back: the round starts again.
            self.progress = 0
        elif days >= self._days:
            # However long the pause was, each file is read only once.
            self._end_round(ts, 0)
        elif (progress := self.progress + days / self._days) >= 1:
            self._end_round(ts, progress - 1)
        else:
            self.progress = progress

    def _end_round(self, ts: str, progress: float) -> None:
        self.rounds, self.last_round_ts, self.progress = self.rounds + 1, ts, progress
