"""The folder as it is now against the ledger as read so far: nothing changed, missing or added."""

import re
import stat
from collections import Counter
from collections.abc import Iterator

from compsuite.verify import names
from compsuite.verify.appends import Appends
from compsuite.verify.folder import GZIP_ERRORS, Absent, Folder, Unusable, describe, digest, pieces
from compsuite.verify.ledger import Ledger
from compsuite.verify.period import Period
from compsuite.verify.report import Criterion, Failure, Report
from compsuite.verify.wholes import Whole, Wholes

PENDING_KEPT = 50
_REFLECTION_TARGET = re.compile(rb'"target": ?"(reflections/reflection-[0-9TZ-]+\.md)"')


class Survey:
    def __init__(
        self, folder: Folder, report: Report, period: Period, ledger: Ledger, appends: Appends, wholes: Wholes
    ) -> None:
        self._folder, self._report, self._period = folder, report, period
        self._ledger, self._appends, self._wholes = ledger, appends, wholes

    def candidates(self) -> Iterator[str]:
        """Each name that needs a verdict: all but the reflections that were checked as they passed."""
        kept = set(self._wholes.latest)
        yield from sorted(kept)
        listed: Counter[str] = Counter()
        for name in self._folder.walk():
            if name in kept:
                continue
            if day := self._passed_day(name):
                listed[day] += 1
            else:
                yield name
        for day, count in listed.items():
            if count > self._wholes.reflections[day] and self._period.has_day(day):
                recorded = kept | self._recorded_reflections(day)
                for name in self._folder.walk("reflections"):
                    if self._passed_day(name) == day and name not in recorded:
                        yield name

    def judge(self, name: str, *, may_lag: bool) -> Failure | None:
        whole = self._wholes.latest.get(name)
        day = names.day_of(name)
        if day and not self._period.has_day(day) and not (whole and whole.in_period and name[-3:] == ".md"):
            return None
        if name.endswith(".gz") and names.is_daily_log(name) and self._is_read(name[:-3]):
            return self._judge_compressed(name, whole, may_lag=may_lag)
        if whole:
            return self._judge_whole(name, whole, may_lag=may_lag) if whole.in_period or day else None
        return None if self._is_read(name) else self._judge_unrecorded(name, may_lag=may_lag)

    def _passed_day(self, name: str) -> str | None:
        match = names.REFLECTION.fullmatch(name)
        return names.day_of(name) if match and int(match["number"]) <= self._wholes.last_number else None

    def _recorded_reflections(self, day: str) -> set[str]:
        """One day's names, read again from the ledger. This is only needed to name a file that was added."""
        recorded: set[str] = set()
        for ledger_day in self._wholes.ledgers.get(day, set()) | {day}:
            try:
                with self._folder.open_log(names.ledger_name(ledger_day))[1] as stream:
                    for line in pieces(stream):
                        if b'"WRITE"' in line and (match := _REFLECTION_TARGET.search(line)):
                            recorded.add(match[1].decode())
            except (Unusable, *GZIP_ERRORS):
                continue  # The first reading has reported it.
        return recorded

    def _is_read(self, name: str) -> bool:
        """Whether it is a log whose content the pass has checked."""
        ledger = names.LEDGER.fullmatch(name)
        return name in self._appends.known or bool(ledger and ledger["day"] in self._ledger.days)

    def _judge_whole(self, name: str, whole: Whole, *, may_lag: bool) -> Failure | None:
        export = self._period.export
        if export and export.may_omit(name) and not self._folder.stat(name):
            return None
        if may_lag and self._wholes.is_staged(name, whole):
            self._pend(f"{name}: the rename of {whole.place}")
            return None
        return self._wholes.compare(name, whole)

    def _judge_compressed(self, name: str, whole: Whole | None, *, may_lag: bool) -> Failure | None:
        plain = name[:-3]
        if not self._folder.stat(name) and self._folder.stat(plain):
            if whole and not self._period.export and not (may_lag and name in self._wholes.newest):
                self._report.note(f"{name} was unpacked by hand; {plain} is accepted on its content")
            return None
        if whole and (failure := self._wholes.compare(name, whole)):
            return failure
        if not whole:
            self._report.note(f"{name} has no WRITE record, as if gzipped by hand; only its content counts")
        try:
            wanted = self._folder.digest(plain)
        except Unusable:
            return None  # The pass read the gzip file in its place.
        try:
            with self._folder.unzip(name) as stream:
                found: object = digest(stream, wanted.size + 1)
        except (Unusable, *GZIP_ERRORS) as error:
            if isinstance(error, Absent):
                return None
            found = describe(error)
        expected = f"the content of {plain}, {wanted}"
        return None if found == wanted else Failure(Criterion.BYTES, name, 1, expected, str(found))

    def _judge_unrecorded(self, name: str, *, may_lag: bool) -> Failure | None:
        status, export = self._folder.stat(name), self._period.export
        if status is None or (export and (name == names.EXPORT or name in export.keys)):
            return None
        regular = stat.S_ISREG(status.st_mode)
        if (name == ".gitignore" and regular) or (name == ".control" and stat.S_ISSOCK(status.st_mode)):
            return None
        if names.LOCK.fullmatch(name) and regular and not status.st_size:
            return None
        retired = any(names.is_retired(name, prune["day"]) for prune in self._wholes.prunes)
        if may_lag and regular and name.endswith(names.STAGED):
            if name.removesuffix(names.STAGED) not in self._wholes.newest:
                self._pend(f"{name}: staged for a commit that is not made yet")
        elif may_lag and retired and self._wholes.pruning:
            self._pend("the removal of the pruned days")
        # A summary is written after its day, so its name does not place its record in the period.
        elif self._report.outside and (not names.day_of(name) or names.SUMMARY.fullmatch(name)):
            self._report.note(f"{name} has no WRITE record; it may be in the damage outside the period")
        else:
            found = "one that is recorded as pruned" if retired else "one without a WRITE record"
            return Failure(Criterion.BYTES, name, 1, "no such file", found)
        return None

    def _pend(self, text: str) -> None:
        if text not in self._report.pending and len(self._report.pending) < PENDING_KEPT:
            self._report.pending.append(text)
