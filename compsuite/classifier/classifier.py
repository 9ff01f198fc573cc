"""Giving each event its one severity."""

from compsuite.classifier.matcher import Matcher, Shape
from compsuite.config.model import Config
from compsuite.config.rules import CLASSIFIER_FAILED, DEFAULT_RULE
from compsuite.records.events import Event
from compsuite.records.severity import Severity
from compsuite.records.text import as_text


class Classifier:
    def __init__(self, config: Config) -> None:
        rules = [rule for rule in config.rules if rule.enabled and not rule.is_fixed]
        # The sort is stable, so among equals the first listed wins.
        rules.sort(key=lambda rule: -rule.severity.rank)
        self._matchers = [Matcher(rule, config.watch.roots) for rule in rules]
        self._system = {rule.name: rule.severity for rule in config.rules if rule.is_fixed}
        listed = {
            ext for rule in rules for ext in (*(rule.extensions or ()), *(rule.except_extensions or ()))
        }
        self._extensions: set[str] = listed
        self._compound: list[str] = sorted(
            (ext for ext in listed if ext.count(".") > 1), key=len, reverse=True
        )
        self._fitting: dict[Shape, list[Matcher]] = {}

    def classify(self, event: Event, path: str, facts: tuple[str, ...], now: float) -> None:
        """Fill in a file event's `severity`, `rule` and `reason`. `now` is in seconds, for rates."""
        try:
            verdict = self._judge(event, path, facts, now)
        except Exception as error:
            verdict = (
                Severity.ERROR.value,
                CLASSIFIER_FAILED,
                as_text(f"the classifier raised {error!r:.500}"),
            )
        event["severity"], event["rule"], event["reason"] = verdict

    def classify_system(self, event: Event) -> None:
        """A rule with a system event's name may raise its severity."""
        severities = (Severity(event["severity"]), self._system.get(event["rule"], Severity.NORMAL))
        event["severity"] = max(severities, key=lambda severity: severity.rank).value

    def _judge(self, event: Event, path: str, facts: tuple[str, ...], now: float) -> tuple[str, str, str]:
        shape = Shape(event["event"], event["type"], self._extension(path), facts)
        fitting = self._fitting.get(shape)
        if fitting is None:
            fitting = self._fitting[shape] = [matcher for matcher in self._matchers if matcher.fits(shape)]
        # Every rule is tried, even after one has won, so that each rate counts all its events.
        matched = [matcher for matcher in fitting if matcher.matches(event, path, now)]
        if not matched:
            return "Normal", DEFAULT_RULE, "no rule matched"
        winner = matched[0]
        return winner.rule.severity.value, winner.rule.name, winner.reason(event, shape)

    def _extension(self, path: str) -> str:
        for extension in self._compound:
            if path.lower().endswith(extension):
                return extension
        last = path[path.rfind(".") :].lower()
        return last if last in self._extensions else ""
