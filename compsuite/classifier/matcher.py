"""One rule, ready to be tried against events."""

from collections.abc import Sequence

from compsuite.classifier.conditions import TESTS, Subject, extension_of, found
from compsuite.config.rules import Rule
from compsuite.paths.patterns import Patterns

# That an event was not exempt, or of which kind and type it is, says little about why a rule matched.
_UNSPOKEN = ("events", "types", "except_when", "extensions", "except_extensions")


class Matcher:
    def __init__(self, rule: Rule, roots: Sequence[str]) -> None:
        self.rule = rule
        self.conditions = [(key, value) for key in TESTS if (value := getattr(rule, key)) is not None]
        self.paths = None if rule.paths is None else Patterns(rule.paths, roots)
        self.except_paths = Patterns(rule.except_paths, roots) if rule.except_paths else None
        self.place = repr((rule.paths, rule.except_paths))
        """Equal for rules that cover the same paths."""
        self.keeps_count = rule.more_than is not None or rule.silent_seconds is not None
        events = rule.events or ()
        # A rule that also lists `created` is about what arrives, and must not page for a clean-up.
        self.follows_moves_out = rule.paths is not None and "moved" in events and "created" not in events

    def fits(self, subject: Subject) -> bool:
        """Whether all conditions hold but for those on the path's place and on a rate."""
        return all(TESTS[key](value, subject) for key, value in self.conditions)

    def covers(self, path: str, is_dir: bool) -> bool:
        return (self.paths is None or self.paths.match(path, is_dir)) and not (
            self.except_paths is not None and self.except_paths.match(path, is_dir)
        )

    def reason(self, subject: Subject, error: str | None) -> str:
        """The conditions that held, in words."""
        rule = self.rule
        words = [found(key, value, subject) for key, value in self.conditions if key not in _UNSPOKEN]
        if error and "unreadable" in (rule.when or ()):
            words.append(error)
        if rule.extensions is not None:
            verdict = "forbidden" if rule.name == "forbidden-extension" else "listed"
            words.append(f"extension {extension_of(subject.path, rule.extensions)} is {verdict}")
        elif rule.except_extensions is not None:
            extension = extension_of(subject.path, [])
            words.append(f"extension {extension} is not expected" if extension else "it has no extension")
        if rule.paths is not None:
            words.append(f"the path matches {', '.join(rule.paths):.200}")
        if rule.more_than is not None:
            what = "such events in this root" if rule.per == "root" else "times"
            words.append(f"more than {rule.more_than} {what} within {rule.within_seconds:g} seconds")
        kind = "found" if subject.kind == "baseline" else subject.kind
        return "; ".join(dict.fromkeys(words)) or f"it was {kind}"
