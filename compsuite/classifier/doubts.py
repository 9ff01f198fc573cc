"""Rules that are valid, but that cannot do what their author wants."""

from collections.abc import Iterator, Sequence
from typing import get_args

from compsuite.classifier.classifier import by_precedence
from compsuite.config.breadth import covers
from compsuite.config.model import Config
from compsuite.config.rules import BUILT_IN, EventKind, FileType, Rule
from compsuite.paths.patterns import Patterns, named_roots

_KINDS, _TYPES = set(get_args(EventKind)), set(get_args(FileType))
_PRESENT = _KINDS - {"deleted"}
_WHERE_FACTS_HOLD = {
    "outside-root": (_PRESENT, {"symlink"}),
    "unreadable": (_PRESENT, _TYPES),
    "unhashed": (_PRESENT, {"file"}),
    "transient": ({"created", "deleted"}, {"file", "dir"}),
    "growing": (_PRESENT, {"file"}),
    "rewritten": ({"modified"}, {"file"}),
    "executable-content": (_KINDS, {"file"}),
    "script": (_KINDS, {"file"}),
    "world-writable": (_KINDS, _TYPES - {"symlink"}),
    "setuid": (_KINDS, {"file"}),
    "backdated": ({"modified"}, {"file"}),
}
_LISTS = ("events", "types", "paths", "extensions", "changed", "when")


def doubts(config: Config) -> Iterator[str]:
    roots = config.watch.roots
    ranked = by_precedence([rule for rule in config.rules if rule.judges_files])
    plain = {rule.name: rule.model_dump(mode="json", exclude_none=True) for rule in ranked}
    for rule in config.rules:
        if not rule.enabled or rule.is_fixed:
            continue
        if cause := next(_contradictions(rule), None) or next(_unreachable(rule, config), None):
            outcome = "can never match" if rule.judges_files else "waits for files that can never come"
            yield f'rule "{rule.name}" {outcome}: {cause}'
            continue
        for line in (*(rule.paths or ()), *(rule.except_paths or ())):
            if not named_roots(line, roots):
                yield f'rule "{rule.name}": one of its patterns can never match: {misplaced(line, roots)}'
        if rule.judges_files and rule.name not in BUILT_IN:
            ahead = (other.name for other in ranked[: ranked.index(rule)] if other.more_than is None)
            if winner := next((name for name in ahead if covers(plain[name], plain[rule.name])), None):
                yield (
                    f'rule "{rule.name}" can never win: "{winner}" matches all that it does, and goes first.'
                    f' Narrow "{winner}", or raise this one\'s severity'
                )


def misplaced(line: str, roots: Sequence[str]) -> str:
    names = ", ".join(f"{root.rpartition('/')[2]}/" for root in roots)
    return f"{line} does not start with the name of a root ({names:.200}) or with **/"


def _contradictions(rule: Rule) -> Iterator[str]:
    yield from (f"{key} is an empty list" for key in _LISTS if getattr(rule, key) == [])
    kinds, types = set(rule.events or _KINDS), set(rule.types or _TYPES)
    if rule.changed and not (kinds := kinds & {"modified"}):
        yield "only a modified event has anything changed, and events leaves it out"
    if rule.min_age and not (kinds := kinds - {"created"}):
        yield "a file that is created has no age yet, so min_age cannot hold"
    if (rule.min_size, rule.max_size) != (None, None) and not (types := types - {"dir"}):
        yield "a folder has no size"
    if rule.extensions and all(e.endswith(tuple(rule.except_extensions or ())) for e in rule.extensions):
        yield "each of its extensions is also in except_extensions"
    if rule.when:
        facts = [fact for fact in rule.when if fact not in (rule.except_when or ())]
        if not facts:
            yield "each fact in when is also in except_when"
        if not any(kinds & _WHERE_FACTS_HOLD[f][0] and types & _WHERE_FACTS_HOLD[f][1] for f in facts):
            yield f"{' or '.join(facts)} never holds for the events and types that its other conditions leave"
        if facts == ["transient"] and ((rule.min_size, rule.max_size) != (None, None) or rule.min_age):
            yield "a transient file has no size and no age"


def _unreachable(rule: Rule, config: Config) -> Iterator[str]:
    roots = config.watch.roots
    lines = [line for line in rule.paths or ["*"] if line[0] != "!"]
    if not lines:
        yield "each of its paths is negated; use except_paths for that"
    if not any(named_roots(line, roots) for line in lines):
        yield misplaced(lines[0], roots)
    for key, others in (("except_paths", rule.except_paths or []), ("watch.ignore", config.watch.ignore)):
        if others and all(_is_hidden(line, others, roots) for line in lines):
            yield f"all of its paths are also in {key}"


def _is_hidden(line: str, others: list[str], roots: Sequence[str]) -> bool:
    """Whether `others` surely match all that the pattern does."""
    if any(other[0] == "!" for other in others):
        return False
    if line in others:
        return True
    # The pattern is tried as a path. A star that matches its wildcards also matches what they stand for.
    stars = Patterns([other for other in others if not set(other) & set("?[\\")], roots)
    body = line.rstrip("/")
    starts_at_a_root = "/" in body and not body.startswith("**/")
    below = (body.lstrip("/").partition("/")[2] or "*") if starts_at_a_root else f"**/{body}"
    samples = [below.replace("**/", steps).replace("**", f"{steps}*") for steps in ("", "*/", "*/*/*/")]
    return all(
        stars.match(f"{root}/{sample}", body != line)
        for root in named_roots(line, roots)
        for sample in samples
    )
