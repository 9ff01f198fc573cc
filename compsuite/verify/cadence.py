"""Reflections: numbered in order, true in their count of actions, and made when due."""

from collections import deque

from compsuite.verify.commits import Commit
from compsuite.verify.records import Record, dig, number
from compsuite.verify.report import Criterion, Report, quote

COMMITS_REMEMBERED = 1024
ROUNDING_SECONDS = 0.001
COMMITS_IN_A_STOP = 3
_NOT_ACTIONS = {
    "SCAN": ("heartbeat", "rehash"),
    "READ": ("rehash", "self-check"),
    "WRITE": ("reflection", "summary"),
}


def count_actions(commit: Commit) -> int:
    count = commit.routine_actions + len(commit.entries)
    count -= len(commit.by_verb["SEAL"]) + len(commit.by_verb["REFLECT"])
    for verb, details in _NOT_ACTIONS.items():
        count -= sum([record.get("detail") in details for _, _, record in commit.by_verb[verb]])
    return count


class Cadence:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._actions = 0
        self._totals = deque([(0, 0)], COMMITS_REMEMBERED)
        """The actions so far, at each of the latest commits."""
        self._covered: int | None = 0
        self._number: int | None = 0
        self._reflected_at: float | None = None
        self._last_at = 0.0
        self._commits_since = 0
        self._due = False

    def loosen(self) -> None:
        """Records are missing or damaged, so nothing can be said before the next reflection."""
        self._covered = self._number = None
        self._totals.clear()
        self._commits_since, self._due = 0, False

    def check(self, commit: Commit, commit_number: int, at: float, config: object) -> None:
        reflections = [entry for entry in commit.by_verb["REFLECT"] if entry[2].get("detail") == "reflection"]
        # A reload in this commit may have eased the rule, so it must be due under both configs.
        if self._due and not reflections and not commit.has("RUN", "start") and self._is_due(config):
            uncovered = self._actions - (self._covered or 0)
            self._fail(commit, commit.first_line, f"a reflection, due after {uncovered} actions", "none")
        written = {write["target"] for _, _, write in commit.writes()} if commit.by_verb["REFLECT"] else ()
        for line, _, record in commit.by_verb["REFLECT"]:
            if record["target"] not in written:
                self._fail(commit, line, f"a WRITE of {quote(record['target'])} in this commit", "none")
        for line, _, record in reflections:
            self._check_reflection(commit, line, record, commit_number)
        if reflections or self._reflected_at is None:
            self._reflected_at = at
        if commit.has("RUN", "start"):
            self._commits_since = COMMITS_IN_A_STOP
        self._commits_since = 0 if reflections else self._commits_since + 1
        if self._commits_since >= COMMITS_IN_A_STOP and commit.has("RUN", "stop"):
            self._fail(commit, commit.first_line, "a reflection before a clean stop", "none")
        self._actions += count_actions(commit)
        self._totals.append((commit_number, self._actions))
        self._last_at = at
        self._due = self._is_due(config)

    def _is_due(self, config: object) -> bool:
        every = number(dig(config, "reflection", "every_n_actions"))
        pause = number(dig(config, "reflection", "min_seconds"))
        if every is None or pause is None or self._covered is None or self._reflected_at is None:
            return False
        waited = self._last_at - self._reflected_at
        return self._actions - self._covered >= every and waited >= (pause and pause + ROUNDING_SECONDS)

    def _check_reflection(self, commit: Commit, line: int, record: Record, commit_number: int) -> None:
        found, through = record.get("number"), record.get("through")
        if self._number is not None and found != self._number + 1:
            self._fail(commit, line, f"reflection number {self._number + 1}", quote(found))
        self._number = found if type(found) is int else None
        if type(through) is not int or through >= commit_number:
            self._fail(
                commit, line, "a reflection through an earlier commit", f"one through {quote(through)}"
            )
        total = next((total for each, total in reversed(self._totals) if each == through), None)
        if total is not None and self._covered is not None and record.get("actions") != total - self._covered:
            expected = f"a reflection on {total - self._covered} actions"
            self._fail(commit, line, expected, f"one on {quote(record.get('actions'))}")
        self._covered = total
        if record.get("self_check") == "fail":
            self._report.note(f"the self-check of {quote(record['target'])} failed")

    def _fail(self, commit: Commit, line: int, expected: str, found: str) -> None:
        self._report.fail(Criterion.CADENCE, commit.file, line, expected, found)
