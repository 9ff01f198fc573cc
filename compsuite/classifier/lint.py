"""Rules that are valid, but that cannot do what their author wants."""

import re
from collections.abc import Iterator, Sequence
from typing import get_args

from compsuite.classifier.classifier import by_precedence
from compsuite.config.compare import covers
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
_NEED_BYTES = {"executable-content", "script", "unhashed"}
# Valid in a gitignore pattern, where they do not mean what they do in a shell or on Windows.
_SLIPS = {
    r"^(?>.*?(?<!\\)\{)[^,]*,.*\}": "has braces, which stand for themselves; give a pattern for each choice",
    r"\\\w": "has a backslash, which only escapes; separate folders with /",
    r"//.": "has two slashes in a row, as no path does",
}


def lint_rules(config: Config) -> Iterator[str]:
    roots = config.watch.roots
    ranked = by_precedence([rule for rule in config.rules if rule.judges_files])
    plain = {rule.name: rule.model_dump(mode="json", exclude_none=True) for rule in ranked}
    yield from (
        f"watch.ignore: {slip}" for line in config.watch.ignore if (slip := pattern_mistake(line, roots))
    )
    for rule in config.rules:
        if not rule.enabled or rule.is_fixed:
            continue
        if cause := next(_contradictions(rule), None) or next(_unreachable(rule, config), None):
            outcome = "can never match" if rule.judges_files else "waits for files that can never come"
            yield f'rule "{rule.name}" {outcome}: {cause}'
            continue
        for line in (*(rule.paths or ()), *(rule.except_paths or ())):
            if slip := pattern_mistake(line, roots):
                yield f'rule "{rule.name}": {slip}'
        if rule.judges_files and rule.name not in BUILT_IN:
            ahead = (other.name for other in ranked[: ranked.index(rule)] if other.more_than is None)
            if winner := next((name for name in ahead if covers(plain[name], plain[rule.name])), None):
                yield (
                    f'rule "{rule.name}" can never win: "{winner}" matches all that it does, and goes first.'
                    f' Narrow "{winner}", or raise this one\'s severity'
                )


def pattern_mistake(line: str, roots: Sequence[str]) -> str | None:
    """Why the pattern does not match what it seems to."""
    if not named_roots(line, roots):
        return f"the pattern {_misplaced(line, roots)}, so it can never match"
    return next(
        (f"the pattern {line} {says}" for sign, says in _SLIPS.items() if re.search(sign, line)), None
    )


def _misplaced(line: str, roots: Sequence[str]) -> str:
    names = ", ".join(f"{root.rpartition('/')[2]}/" for root in roots)
    return f"{line} does not start with the name of a root ({names:.200}) or with **/"


def _contradictions(rule: Rule) -> Iterator[str]:
    yield from (f"{key} is an empty list" for key in _LISTS if getattr(rule, key) == [])
    kinds, types = set(rule.events or _KINDS), set(rule.types or _TYPES)
    if rule.changed and not (kinds := kinds & {"modified"}):
        yield "only a modified event has anything changed, and events leaves it out"
    if rule.more_than and rule.per != "root" and not (kinds := kinds - {"baseline"}):
        yield 'a rate per path leaves out baseline events; add per = "root"'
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
        if rule.max_size == 0 and _NEED_BYTES.issuperset(facts):
            yield f"{' or '.join(facts)} never holds for an empty file"
        if facts == ["transient"] and ((rule.min_size, rule.max_size) != (None, None) or rule.min_age):
            yield "a transient file has no size and no age"


def _unreachable(rule: Rule, config: Config) -> Iterator[str]:
    roots = config.watch.roots
    lines = [line for line in rule.paths or ["*"] if line[0] != "!"]
    if not lines:
        yield "each of its paths is negated; use except_paths for that"
    if not any(named_roots(line, roots) for line in lines):
        yield _misplaced(lines[0], roots)
    if all(_has_the_wrong_extension(line, rule) for line in lines):
        yield "its paths all end in an extension that its other conditions rule out"
    for key, others in (("except_paths", rule.except_paths or []), ("watch.ignore", config.watch.ignore)):
        if others and all(_is_hidden(line, others, roots) for line in lines):
            yield f"all of its paths are also in {key}"


def _has_the_wrong_extension(line: str, rule: Rule) -> bool:
    """A pattern such as `*.wav` is taken to mean files, although a folder could have such a name."""
    if not (found := re.search(r"\*((\.\w+)+)$", line.lower())):
        return False
    ending = found[1]
    fits = (ending.endswith(listed) or listed.endswith(ending) for listed in rule.extensions or [ending])
    return not any(fits) or ending.endswith(tuple(rule.except_extensions or ()))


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
