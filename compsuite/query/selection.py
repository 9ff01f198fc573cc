"""The filters of `log`: which events it prints."""

import itertools
from collections.abc import Iterator, Sequence

from compsuite.errors import UsageError
from compsuite.paths.patterns import Patterns, compile_pattern
from compsuite.paths.roots import Enclosing, Roots
from compsuite.records.events import FILE_EVENTS
from compsuite.records.fields import Event
from compsuite.records.severity import Severity
from compsuite.records.text import get_name

_KINDS = (*FILE_EVENTS, "system")


class EventFilter:
    """The conditions that an event must all meet. A list is met when any item is, or when it is empty."""

    def __init__(
        self,
        period: tuple[str | None, str | None],
        severity: str | None,
        rules: Sequence[str],
        kinds: Sequence[str],
        ids: Sequence[str],
        matched: Sequence[str] = (),
    ) -> None:
        self.since, self.until = period
        self.path_filter: PathFilter | None = None
        self._severities = _severities_from(severity)
        self._rules = frozenset(rules)
        self._matched = frozenset(matched)
        self._kinds = frozenset(kind.lower() for kind in kinds)
        self._id_prefixes = tuple(text.lower() for text in ids)
        if unknown := self._kinds.difference(_KINDS):
            raise UsageError(f"--event must be one of {', '.join(_KINDS)}; found {min(unknown)!r}")

    def matches(self, event: Event) -> bool:
        return (
            (self.since is None or event["ts"] >= self.since)
            and (self.until is None or event["ts"] <= self.until)
            and event["severity"] in self._severities
            and (not self._rules or event["rule"] in self._rules)
            and not (self._matched and self._matched.isdisjoint(event.get("matched", (event["rule"],))))
            and (not self._kinds or event["event"] in self._kinds)
            and (not self._id_prefixes or event["id"].startswith(self._id_prefixes))
            and (self.path_filter is None or self.path_filter.match(event))
        )


def _severities_from(typed: str | None) -> frozenset[str]:
    """The severity that the user typed, and those above it."""
    try:
        lowest = Severity.NORMAL if typed is None else Severity(typed)
    except ValueError:
        raise UsageError(f"--severity must be Normal, Warning or Error; found {typed!r}") from None
    return frozenset(severity.value for severity in Severity if severity.rank >= lowest.rank)


class PathFilter:
    """`--path`: patterns as in the config, and absolute ones, applied to recorded events.

    `roots` gives the roots of one config after another. The next is taken only when a path lies under none of
    those so far.
    """

    def __init__(self, lines: Sequence[str], roots: Iterator[Roots]) -> None:
        for line in lines:
            _check_pattern(line)
        self._from_root = Patterns(lines, ())
        self._absolute = Patterns([line for line in lines if line.startswith("/")], ())
        self._from_anywhere = Patterns([f"**/{line}" for line in lines if not line.startswith("/")], ())
        self._roots = list(itertools.islice(roots, 1))
        self._more_roots = roots

    def match(self, event: Event) -> bool:
        """Whether a pattern matches the event's path. A move matches by either of its names."""
        return any(
            self._match(get_name(event, key), event) for key in ("path", "previous_path") if key in event
        )

    def _match(self, path: str, event: Event) -> bool:
        is_system = event["event"] == "system"
        is_dir = is_system or event.get("type") == "dir"
        if self._absolute.match(path, is_dir):
            return True
        # A system event may be about the log folder, which lies in no root. So the ledger is not searched for
        # one.
        enclosing = self._enclosing(path, reads_on=not is_system)
        spellings = [root.spell(path) for root in enclosing] or [path.rpartition("/")[2]] * is_system
        if not spellings:
            return self._from_anywhere.match(path, is_dir)
        return any(self._from_root.match(f"/{spelling}", is_dir) for spelling in spellings)

    def _enclosing(self, path: str, reads_on: bool) -> tuple[Enclosing, ...]:
        """The roots that hold the path, in the newest config that has any."""
        for roots in self._roots:
            if enclosing := roots.enclosing(path):
                return enclosing
        while reads_on and (more := next(self._more_roots, None)):
            if all(list(more) != list(known) for known in self._roots):
                self._roots.append(more)
                if enclosing := more.enclosing(path):
                    return enclosing
        return ()


def _check_pattern(line: str) -> None:
    try:
        if not compile_pattern(line).includes:
            raise ValueError(r"it cannot exclude; write \! for a name that starts with !")
    except ValueError as error:
        raise UsageError(f"--path {line!r} is not a usable pattern: {error}.") from None
