"""The commands that try rules out: `explain` and `scan --dry-run`."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from compsuite.cli.options import ConfigOption, JsonOption, config_from
from compsuite.cli.printing import show
from compsuite.errors import CannotWork, UsageError

if TYPE_CHECKING:
    from compsuite.daemon.signals import Signals
    from compsuite.records.severity import Severity

_CONDITION_LABELS = {True: "holds", False: "FAILS", None: "maybe"}
_RULE_LABELS = {
    "matches": "matches",
    "fails": "does not match",
    "counts": "counts the event",
    "off": "is off",
}


def explain(
    path: Annotated[
        str,
        typer.Argument(metavar="PATH", help="It need not exist. End it with / for a folder that does not."),
    ],
    config: ConfigOption = None,
    event: Annotated[
        str | None,
        typer.Option(metavar="KIND", help="baseline, created (the default), modified, moved or deleted."),
    ] = None,
    changed: Annotated[
        list[str] | None,
        typer.Option(metavar="WHAT", help="What a modification changed; repeat it for more."),
    ] = None,
    fact: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Suppose a fact, such as rewritten; repeatable.")
    ] = None,
    size: Annotated[
        str | None, typer.Option("--size", metavar="SIZE", help='Suppose a size: "10 MB".')
    ] = None,
    age: Annotated[str | None, typer.Option("--age", metavar="AGE", help="Suppose an age: 91d.")] = None,
    user: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Suppose who did it: a login name or a uid; repeatable."),
    ] = None,
    program: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Suppose the program that did it: /usr/bin/dpkg; repeatable."),
    ] = None,
    json: JsonOption = False,
) -> None:
    """Show which rules match a path, which wins, and why. Writes nothing.

    Example: compsuite explain voice_logs/2026/call.wav --event deleted --age 91d
    """
    from compsuite.config.conditions import CHANGES
    from compsuite.config.facts import FACTS, MODIFICATION_FACTS
    from compsuite.config.values import age_in_seconds, size_in_bytes
    from compsuite.explain.path import Assumptions, assumed_actors, explain_path
    from compsuite.records.events import FILE_EVENTS

    changes, facts = _parse_choices("--changed", changed, CHANGES), _parse_choices("--fact", fact, FACTS)
    implied = "modified" if changes or MODIFICATION_FACTS & set(facts) else "created"
    (kind,) = _parse_choices("--event", [event or implied], FILE_EVENTS)
    amounts = _parse_amount("--size", size, size_in_bytes), _parse_amount("--age", age, age_in_seconds)
    assumptions = Assumptions(kind, changes, facts, *amounts, assumed_actors(user or [], program or []))
    answer = explain_path(config_from(config), path, assumptions)
    show(*[answer] if json else _explanation_lines(answer))


def dry_scan(file: str, signals: "Signals", full: bool, json: bool) -> "dict[Severity, int]":
    """Print what a scan would record, and return the number of events of each severity."""
    from compsuite.daemon.console import choose_console
    from compsuite.explain.dry_run import run_dry

    def on_step(done: int, total: int | None, seconds: float) -> None:
        if signals.stop:
            raise CannotWork("the dry run was stopped before its end. Nothing was written.")
        console.progress(done, total, seconds)

    with contextlib.closing(choose_console(signals)) as console:
        dry_run = run_dry(file, full, on_step)
    counts, rules = dry_run.counts(), dry_run.rules()
    totals = {severity.value: count for severity, count in counts.items()}
    show(*[{"counts": totals, "rules": rules}] if json else _dry_run_lines(totals, rules))
    return counts


def _parse_choices(option: str, given: list[str] | None, allowed: Collection[str]) -> tuple[str, ...]:
    """Return an option's words in lower case. Raises UsageError for one that is not allowed."""
    for word in given or ():
        if word.lower() not in allowed:
            raise UsageError(f"{option} must be one of {', '.join(allowed)}; found {word!r}")
    return tuple(word.lower() for word in given or ())


def _parse_amount(option: str, typed: str | None, parse: Callable[[str], int]) -> int | None:
    """Parse a size or an age as the config does. Raises UsageError if it is not one."""
    from compsuite.config.values import MAX_NUMBER

    try:
        return None if typed is None else min(parse(typed), MAX_NUMBER)
    except ValueError as error:
        raise UsageError(f"{option} {error}; found {typed!r}") from None


def _explanation_lines(answer: dict[str, Any]) -> Iterator[str]:
    from compsuite.records.text import quote

    name = quote(answer["path"]) + ("" if answer["exists"] else ", which does not exist,")
    if answer["ignored"]:
        yield f"{name} is ignored by an ignore pattern, or is a secret: it has no events and no rule applies."
        return
    yield f"{name} as a {answer['type']} that is {answer['event'].replace('baseline', 'found at baseline')}:"
    yield _format_verdict(answer)
    yield ""
    for rule in answer["rules"]:
        result = "matches, and wins" if rule["name"] == answer["rule"] else _RULE_LABELS[rule["result"]]
        yield f"{rule['name']} ({rule['severity']}) {result}"
        for it in rule["conditions"]:
            # For a rule that does not match, only the conditions that fail are shown.
            if rule["result"] != "off" and (rule["result"] != "fails" or it["holds"] is False):
                condition = f"{it['key']} = {_format_value(it['key'], it['value'])}"
                yield f"    {_CONDITION_LABELS[it['holds']]}  {condition}: {it['found']}"
    yield ""
    yield "By event:"
    for kind, verdict in answer["by_event"].items():
        yield f"    {kind:<9} {_format_verdict(verdict)}"


def _format_value(key: str, value: Any) -> str:
    """A condition's value for a person to read. A long list is cut short."""
    from compsuite.records.times import duration

    if not isinstance(value, list):
        return duration(value) if key.endswith(("_age", "_seconds")) else str(value)
    more = f" and {len(value) - 10} more" if len(value) > 10 else ""
    return ", ".join(map(str, value[:10])) + more


def _format_verdict(verdict: dict[str, Any]) -> str:
    window = f", inside the window {verdict['window']}" if verdict["window"] else ""
    return f"{verdict['severity']} by rule {verdict['rule']}{window}: {verdict['reason']}"


def _dry_run_lines(totals: dict[str, int], rules: list[dict[str, Any]]) -> Iterator[str]:
    from compsuite.records.text import quote

    for group in rules:
        yield f"{group['severity']} {group['rule']}: {group['count']}"
        for example in group["examples"]:
            reason = "" if group["rule"] == "default" else f"  {example['reason']}"
            yield f"    {example['event']} {quote(example['path'])}{reason}"
        if more := group["count"] - len(group["examples"]):
            yield f"    and {more} more"
    counts = ", ".join(f"{count} {severity}" for severity, count in totals.items())
    yield f"A scan would record {counts}. Nothing was written."
