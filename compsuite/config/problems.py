"""Rewording pydantic's validation errors for an operator: the key, what is allowed, and what was found."""

import difflib
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from compsuite.config.includes import Document, MergedDocument, is_array_of_tables
from compsuite.config.model import Config, RootTable
from compsuite.config.rules import BUILT_IN, Rule, with_built_in
from compsuite.config.sinks import SINK_TYPES
from compsuite.config.values import Section

MAX_ERRORS_SHOWN = 10
_SECTIONS: dict[str, type[Section]] = {
    name: kind
    for name, field in Config.model_fields.items()
    if isinstance(kind := field.annotation, type) and issubclass(kind, Section)
} | {"rules": Rule, "roots": RootTable}
# No message repeats the value of these keys, or any URL, since a command line or a URL may hold a secret.
_SECRET_KEYS = {"publish", "worker", "sinks"}
_REQUIREMENTS = {
    "list_type": 'must be a list, as in ["a", "b"]',
    "string_type": "must be a string in quotes",
    "int_type": "must be a whole number, without quotes",
    "float_type": "must be a number, without quotes",
    "bool_type": "must be true or false, without quotes",
    "model_type": "must be a section, with one pair of brackets around its name",
    "too_short": "must not be empty",
    "string_too_short": "must not be empty",
}


def describe_merged_errors(error: ValidationError, merged: MergedDocument, context: Any) -> list[str]:
    """Return one line for each error, which starts with the file that the error is in.

    `context` is the one with which the merged document was validated.
    """
    errors = list(_errors_by_file(error, merged, context))
    lines = [f"{file}: {_describe_error(it, document)}" for file, it, document in errors[:MAX_ERRORS_SHOWN]]
    if len(errors) > MAX_ERRORS_SHOWN:
        lines.append(f"{errors[MAX_ERRORS_SHOWN][0]}: and {len(errors) - MAX_ERRORS_SHOWN} more")
    return lines


def _errors_by_file(
    error: ValidationError, merged: MergedDocument, context: Any
) -> Iterator[tuple[str, ErrorDetails, Document]]:
    """Yield each error with its file, and with the document to which its position refers."""
    by_key: dict[str, list[ErrorDetails]] = {}
    for detail in error.errors(include_url=False):
        by_key.setdefault(str(detail["loc"][0]) if detail["loc"] else "", []).append(detail)
    for key, details in by_key.items():
        own = []
        if is_array_of_tables(merged.document.get(key)):
            # Each file's tables are validated apart, so that "rule number 2" counts within that file.
            parts = {file: {key: merged.by_file[file][key]} for file in merged.files_with(key)}
            own = [(file, it, part) for file, part in parts.items() for it in _errors_in(part, key, context)]
        yield from own or (
            (", ".join(merged.files_with(key, *it["loc"][1:2]) or [merged.file]), it, merged.document)
            for it in details
        )


def _errors_in(document: Document, key: str, context: Any) -> list[ErrorDetails]:
    try:
        Config.model_validate(document, context=context)
    except ValidationError as error:
        return [detail for detail in error.errors(include_url=False) if detail["loc"][:1] == (key,)]
    return []


def _describe_error(detail: ErrorDetails, document: dict[str, Any]) -> str:
    place = detail["loc"]
    if detail["type"] == "extra_forbidden" and place[-1] == "include":
        return f"include: must come before the file's first section; here it is a key of {place[0]}"
    if place[0] == "sinks" and len(place) > 3:
        return _describe_sink_error(detail, document["sinks"][place[1]]["name"])
    if place[0] == "roots" and detail["type"] == "model_type":
        return "roots: a list of paths belongs under [watch]; a root with settings starts with [[roots]]"
    keys = [part for part in place if isinstance(part, str)]
    where, name = ".".join(keys), ""
    if place[0] == "rules" and len(place) > 1:
        name = with_built_in(document["rules"])[int(place[1])]["name"]
        where = ": ".join([f'rule "{name:.64}"', *keys[1:]])
    if place[0] == "roots" and len(place) > 1:
        where = ": ".join([f"[[roots]] number {int(place[1]) + 1}", *keys[1:]])
        if detail["type"] == "missing":
            return f'{where}: is missing; give it, as in path = "/etc"'
    elif place == ("roots",) and detail["type"] == "list_type":
        return "roots: each root's table must start with [[roots]], with two pairs of brackets"
    if detail["type"] == "extra_forbidden":
        return f"{where:.200}: {_unknown_key(keys)}"
    if detail["type"] == "missing":
        near = difflib.get_close_matches(name, BUILT_IN, n=1, cutoff=0.8)
        hint = f' (or did you mean the built-in rule "{near[0]}"?)' if near else ""
        return f'{where}: is missing; give "Normal", "Warning" or "Error"{hint}'
    requirement = _requirement(detail)
    if (
        isinstance(found := detail["input"], dict | list)
        or _SECRET_KEYS.intersection(keys)
        or "://" in str(found)
    ):
        return f"{where}: {requirement}"
    return f"{where}: {requirement}; found {found!r:.80}"


def _requirement(detail: ErrorDetails) -> str:
    """What the value must be, as in "must not be empty"."""
    requirement = _REQUIREMENTS.get(detail["type"]) or detail["msg"].replace("Input should", "must")
    return requirement.removeprefix("Value error, ")


def _describe_sink_error(detail: ErrorDetails, name: str) -> str:
    """Describe an error in a sink without repeating the value: a URL or an argument may hold a secret."""
    kind, key = map(str, detail["loc"][2:4])
    where = f'sink "{name:.64}": {key:.100}'
    if detail["type"] == "extra_forbidden":
        allowed = list(SINK_TYPES[kind].model_fields)
        near = difflib.get_close_matches(key[:100].lower(), allowed, n=1, cutoff=0)[0]
        return f"{where}: unknown key; the nearest known one is {near}. Allowed here: {', '.join(allowed)}"
    if detail["type"] == "missing":
        return f"{where}: is missing; a sink of type {kind} needs it"
    return f"{where}: {_requirement(detail)}"


def _unknown_key(keys: list[str]) -> str:
    """Say in which section an unknown key belongs, or else which known key is most like it."""
    key = keys[-1][:100].lower()
    allowed = list((_SECTIONS[keys[0]] if len(keys) > 1 else Config).model_fields)
    homes = [name for name, section in _SECTIONS.items() if key in section.model_fields]
    if homes and key not in allowed:
        tables = (f"[[{home}]]" if home in ("rules", "roots") else f"[{home}]" for home in homes)
        advice = f"it belongs under {' or '.join(tables)}"
    else:
        advice = f"the nearest known one is {difflib.get_close_matches(key, allowed, n=1, cutoff=0)[0]}"
    return f"unknown key; {advice}. Allowed here: {', '.join(allowed)}"
