"""Checks the numbering of runs, records and commits, and the day that each commit is filed under."""

from typing import Any

from compsuite.verify import layout
from compsuite.verify.commits import ParsedCommit
from compsuite.verify.records import Record
from compsuite.verify.report import Criterion, Report, quote

FORMAT = 1


def starts_run(record: Record) -> bool:
    return record["verb"] == "RUN" and record.get("detail") == "start"


class SequenceCheck:
    """Checks that `seq` counts each run's records from 1, and that `commit` counts all commits from 1."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._run: object = None
        self._seq: int | None = 0
        self._commit: int | None = 0
        """The last `seq` and `commit` that were seen: 0 before the first, and None if they are not known."""
        self.stopped = False
        """The newest commit ended its run cleanly."""

    def saved(self) -> list[Any]:
        """Plain data for `restore`."""
        return [self._run, self._seq, self._commit, self.stopped]

    def restore(self, saved: list[Any]) -> None:
        self._run, self._seq, self._commit, self.stopped = saved

    def resync(self) -> None:
        """Accept any numbers in the next commit, because records before it may be missing."""
        self._seq = self._commit = None
        self.stopped = False

    def check(self, commit: ParsedCommit) -> None:
        if commit.lines:
            self._check_records(commit)
        if commit.seal:
            self._check_seal(commit, commit.seal)
            self._check_day(commit, commit.seal["ts"])
        self.stopped = commit.has("RUN", "stop")

    def _check_records(self, commit: ParsedCommit) -> None:
        first_line, _, first = commit.lines[0]
        if self.stopped and not starts_run(first):
            self._fail(commit, first_line, "RUN start after a clean stop", quote(first["verb"]))
        run, seq, ts = self._run, self._seq, commit.lines[-1][2].get("ts")
        last_kept = first_line - 1
        for line, _, record in commit.lines:
            # The routine records in between were not kept, but each is known to have the next `seq`.
            seq, last_kept = seq and seq + line - last_kept - 1, line
            found = record.get("seq")
            if seq is None or found != seq + 1 or record.get("parent_run_id") != run or not seq:
                self._check_break(commit, line, record, run, seq)
                run = record.get("parent_run_id")
            seq = found if type(found) is int else None
            if record.get("ts") != ts:
                self._fail(commit, line, f"ts {quote(ts)}, as on the SEAL", quote(record.get("ts")))
        self._run, self._seq = run, seq and seq + commit.last_line - last_kept
        for line, _, record in commit.by_verb["RUN"]:
            if starts_run(record) and record.get("seq") != 1:
                self._fail(commit, line, "seq 1 on RUN start", quote(record.get("seq")))
            if starts_run(record) and record.get("format") != FORMAT:
                self._fail(commit, line, f"format {FORMAT}", quote(record.get("format")))

    def _check_break(
        self, commit: ParsedCommit, line: int, record: Record, run: object, seq: int | None
    ) -> None:
        """Check a record that does not continue the run: it must start a new one."""
        found_run, found_seq = record.get("parent_run_id"), record.get("seq")
        if type(found_seq) is not int:
            self._fail(commit, line, "a number as seq", quote(found_seq))
        elif seq is None:
            return
        elif found_run == run and seq:
            self._fail(commit, line, f"seq {seq + 1}", quote(found_seq))
        elif not starts_run(record):
            found = f"{quote(record['verb'])} with seq {found_seq}"
            self._fail(commit, line, f"RUN start to begin the run {quote(found_run)}", found)

    def _check_seal(self, commit: ParsedCommit, seal: Record) -> None:
        if self._commit is not None and seal["commit"] != self._commit + 1:
            self._fail(commit, commit.last_line, f"commit {self._commit + 1}", quote(seal["commit"]))
        self._commit = seal["commit"]
        lines = commit.last_line - commit.first_line
        if seal.get("records") != lines:
            expected = f"{quote(seal.get('records'))} records before this SEAL"
            self._fail(commit, commit.last_line, expected, str(lines))

    def _check_day(self, commit: ParsedCommit, ts: str) -> None:
        """Check that a commit is in the right day's file, and that it appends to that day's audit log."""
        # A commit may be older than its file's day, because a clock that steps back does not reopen a day.
        opens_day = commit.first_line == 1
        if ts[:10] > commit.day or (opens_day and ts[:10] != commit.day):
            self._report.fail(Criterion.DAYS, commit.file, commit.first_line, f"a commit of {commit.day}", ts)
        audit = layout.audit_name(commit.day)
        writes = commit.writes()
        if opens_day and all(record["target"] != audit for _, _, record in writes):
            self._report.fail(Criterion.DAYS, commit.file, 1, f"a WRITE that begins {audit}", "none")
        for line, _, record in writes:
            if record.get("detail") == "audit" and record["target"] != audit:
                self._report.fail(
                    Criterion.DAYS, commit.file, line, f"a WRITE to {audit}", quote(record["target"])
                )

    def _fail(self, commit: ParsedCommit, line: int, expected: str, found: str) -> None:
        self._report.fail(Criterion.SEQUENCE, commit.file, line, expected, found)
