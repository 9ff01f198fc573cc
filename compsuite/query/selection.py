"""Which events `log` prints."""

from collections.abc import Sequence

from compsuite.errors import UsageError
from compsuite.query.globs import Globs
from compsuite.records.events import FILE_EVENTS, Event
from compsuite.records.severity import Severity

_KINDS = (*FILE_EVENTS, "system")


class Selection:
    """All conditions must hold. A list holds when any item does, or when it is empty."""

    def __init__(
        self,
        period: tuple[str | None, str | None],
        severity: str | None,
        rules: Sequence[str],
        kinds: Sequence[str],
        ids: Sequence[str],
    ) -> None:
        self.since, self.until = period
        self.globs: Globs | None = None
        self._severities = _at_least(severity)
        self._rules = frozenset(rules)
        self._kinds = frozenset(kind.lower() for kind in kinds)
        self._id_starts = tuple(text.lower() for text in ids)
        if unknown := self._kinds.difference(_KINDS):
            raise UsageError(f"--event must be one of {', '.join(_KINDS)}; found {min(unknown)!r}")

    def holds(self, event: Event) -> bool:
        return (
            (self.since is None or event["ts"] >= self.since)
            and (self.until is None or event["ts"] <= self.until)
            and event["severity"] in self._severities
            and (not self._rules or event["rule"] in self._rules)
            and (not self._kinds or event["event"] in self._kinds)
            and (not self._id_starts or event["id"].startswith(self._id_starts))
            and (self.globs is None or self.globs.match(event))
        )


def _at_least(typed: str | None) -> frozenset[str]:
    try:
        lowest = Severity.NORMAL if typed is None else Severity(typed)
    except ValueError:
        raise UsageError(f"--severity must be Normal, Warning or Error; found {typed!r}") from None
    return frozenset(severity.value for severity in Severity if severity.rank >= lowest.rank)
