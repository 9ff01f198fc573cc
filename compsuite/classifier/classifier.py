"""Giving each event its one severity, and its CLASSIFY record."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from compsuite.classifier.matcher import Matcher
from compsuite.classifier.rates import PathRate, RootRates
from compsuite.classifier.shortlist import Shortlist, subject_of
from compsuite.classifier.windows import WindowMatcher, decide, window_for
from compsuite.config.model import Config
from compsuite.config.rules import CLASSIFIER_FAILED, DEFAULT_RULE, Rule
from compsuite.paths.tree import nearest
from compsuite.records.events import Equivalent, Event
from compsuite.records.record import Record, new_record
from compsuite.records.severity import Severity
from compsuite.records.text import as_text, get_name
from compsuite.state.state import State
from compsuite.state.windows import ChangeWindow

_NO_RULE = "Normal", DEFAULT_RULE, "no rule matched"
_SAVED = "Normal", DEFAULT_RULE, "it was the temporary name of a save"

Marks = dict[str, list[Any]]
"""Fields of the record, beside its event, from which the state learns of rates and feeds."""


def by_precedence(rules: list[Rule]) -> list[Rule]:
    # The sort is stable, so among equals the first listed wins.
    return sorted(rules, key=lambda rule: -rule.severity.rank)


class Classifier:
    def __init__(self, config: Config, state: State, clock: Callable[[], float]) -> None:
        """It only reads the state. `clock` gives steady seconds."""
        self._windows = state.windows
        self._clock = clock
        self._root_rates = RootRates(state.rule_counters)
        self._path_rates: defaultdict[str, PathRate] = defaultdict(PathRate)
        self.configure(config)

    def configure(self, config: Config) -> None:
        """A rule that stays keeps its counts."""
        self._roots = roots = config.watch.roots
        rules = by_precedence([rule for rule in config.rules if rule.enabled and not rule.is_fixed])
        self._matchers = {rule.name: Matcher(rule, roots) for rule in rules}
        self._numbered = list(self._matchers.values())
        self._last_to_count = max((n for n, it in enumerate(self._numbered) if it.keeps_count), default=0)
        self._shortlist = Shortlist(self._numbered, roots)
        self._cover = WindowMatcher(self._windows, roots)
        self._system = {rule.name: rule.severity for rule in config.rules if not rule.judges_files}
        for name in self._path_rates.keys() - self._matchers.keys():
            del self._path_rates[name]

    def file_record(
        self, event: Event, path: str, facts: tuple[str, ...], age: int, equivalent: Equivalent | None = None
    ) -> Record:
        """Fill in the event's `severity`, `rule` and `reason`, and its `window` if one covers it."""
        marks: Marks = {}
        try:
            verdict = self._judge(event, path, facts, age if age > 0 else 0, equivalent, marks)
        except Exception as error:
            verdict = "Error", CLASSIFIER_FAILED, as_text(f"the classifier raised {error!r:.500}")
        event["severity"], event["rule"], event["reason"] = verdict
        record = new_record("CLASSIFY", path, verdict[1], verdict[0])
        if marks:
            record |= marks
        record["event"] = event
        return record

    def is_error(self, event: Event, path: str, facts: tuple[str, ...]) -> bool:
        """Whether an Error rule that keeps no count matches the event of a new file."""
        matchers = (self._numbered[number] for number in self._shortlist.of(event, path, facts, 0))
        errors = (it for it in matchers if it.rule.severity is Severity.ERROR and not it.keeps_count)
        return any(matcher.covers(path, event["type"] == "dir") for matcher in errors)

    def system_record(self, event: Event, path: str) -> Record:
        """A rule with a system event's name may raise its severity. No window lowers it."""
        severities = (Severity(event["severity"]), self._system.get(event["rule"], Severity.NORMAL))
        event["severity"] = max(severities, key=lambda severity: severity.rank).value
        return new_record("CLASSIFY", path, event["rule"], event["severity"]) | {"event": event}

    def _judge(
        self,
        event: Event,
        path: str,
        facts: tuple[str, ...],
        age: int,
        equivalent: Equivalent | None,
        marks: Marks,
    ) -> tuple[str, str, str]:
        if "saved_as" in event:
            # Nothing was lost, and the rules judge the event of the final name.
            return _SAVED
        numbers = self._shortlist.of(event, path, facts, age)
        windows = self._cover.over(path, event["type"] == "dir", time.time()) if self._windows.open else []
        matched = self._matching(numbers, event, path, windows, marks) if numbers else []
        if event["event"] == "moved" and (left := self._left(event, path, facts, age)):
            matched += self._matching(left, event, get_name(event, "previous_path"), windows, marks)
        own = len(matched)
        if equivalent is not None:
            others = self._only_for(equivalent, path, numbers)
            matched += self._matching(others, equivalent.event, path, windows, marks)
        borrowed = matched[own:]
        if len(matched) > 1 and event["event"] == "moved":
            matched.sort(key=lambda rule: self._numbered.index(self._matchers[rule.name]))
        if not (matched or windows):
            return _NO_RULE
        severity, rule, window = decide(matched, windows)
        verdict = _NO_RULE
        if rule is not None:
            matcher = self._matchers[rule.name]
            if matcher.follows_moves_out and not matcher.covers(path, event["type"] == "dir"):
                path = get_name(event, "previous_path")
            subject = subject_of(event, path, facts, age)
            if equivalent is not None and rule in borrowed:
                subject = subject_of(equivalent.event, path, equivalent.facts, max(0, equivalent.age))
            reason = matcher.reason(subject, event.get("error"))
            verdict = severity.value, rule.name, reason
            # An episode begins only once it is told: until then, another rule has won each event.
            for counted in marks.get("counted", ()):
                if counted["rule"] == rule.name:
                    counted["episode"] = True
        if window is not None:
            event["window"] = window
            if rule is not None and rule.severity is not severity:
                event["lowered_from"] = rule.severity.value
            if "state" in event:
                # The format has it last.
                event["state"] = event.pop("state")
        return verdict

    def _only_for(self, equivalent: Equivalent, path: str, tried: list[int]) -> list[int]:
        """The rules that fit the event that a move amounts to, and have not had their say on the file yet."""
        event, facts, age, judged_as = equivalent
        numbers = set(self._shortlist.of(event, path, facts, max(0, age))).difference(tried)
        for number in self._shortlist.of(event, judged_as, facts, max(0, age)) if judged_as else ():
            if self._numbered[number].covers(judged_as or "", event["type"] == "dir"):
                numbers.discard(number)
        return sorted(numbers)

    def _left(self, event: Event, path: str, facts: tuple[str, ...], age: int) -> list[int]:
        """The rules whose paths this move may have left."""
        return [
            number
            for number in self._shortlist.of(event, get_name(event, "previous_path"), facts, age)
            if (matcher := self._numbered[number]).follows_moves_out
            and not matcher.covers(path, event["type"] == "dir")
        ]

    def _matching(
        self, numbers: list[int], event: Event, path: str, windows: list[ChangeWindow], marks: Marks
    ) -> list[Rule]:
        matched: list[Rule] = []
        is_dir, places = event["type"] == "dir", {}
        for number in numbers:
            matcher = self._numbered[number]
            # The first match wins, unless a window lowers it; but a rate must count all its events.
            if matched and not (matcher.keeps_count or windows):
                if number > self._last_to_count:
                    break
                continue
            if matcher.place not in places:
                places[matcher.place] = matcher.covers(path, is_dir)
            if not places[matcher.place]:
                continue
            rule = matcher.rule
            if rule.silent_seconds is not None:
                if _is_arrival(event, matcher):
                    marks.setdefault("feeds", []).append(rule.name)
            elif rule.more_than is None or self._is_too_many(rule, event, path, windows, marks):
                matched.append(rule)
        return matched

    def _is_too_many(
        self, rule: Rule, event: Event, path: str, windows: list[ChangeWindow], marks: Marks
    ) -> bool:
        if rule.per != "root":
            return self._path_rates[rule.name].exceeded(rule, path, self._clock())
        root, window = nearest(path, self._roots) or "", window_for(rule.name, windows)
        counted, begins = self._root_rates.count(rule, root, window, event["source"] == "startup")
        marks.setdefault("counted", []).append(counted)
        return begins


def _is_arrival(event: Event, feed: Matcher) -> bool:
    """A folder is none, since a job may go on making one a day. A file renamed into the feed is."""
    if event["type"] == "dir" or event["event"] in ("baseline", "deleted"):
        return False
    if event["event"] != "moved":
        return True
    before = get_name(event, "previous_path")
    return not (feed.covers(before, False) and feed.fits(subject_of(event, before, (), 0)))
