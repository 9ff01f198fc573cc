"""Git's wildcards as regular expressions that match in time linear in the path's length.

A plain translation tries every way of sharing a name among the stars. Here, what lies between two stars
takes the first place where it fits, in an atomic group, and keeps it: no later place could leave more room
for the rest. The names between two `**` do the same.
"""

import re
from collections.abc import Iterable

_ANY_CHARACTERS = "[^/]*"
_ANY_NAMES = "(?:[^/]*/)*"
# As in git, they are ASCII whatever the locale.
_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}
# What a bracket lists: a class, or a character that may start a range.
_MEMBER = r"(\[:[^\]]*:\])|(\\.|[^\\])(?:-(\\.|[^\]\\]))?"
_TOKEN = rf"(?s)\[(?>(?P<negated>[!^]?))(?P<members>(?>{_MEMBER})(?:(?!\])(?>{_MEMBER}))*)\]|\\.|."
_BROKEN = "it has a broken [range] or ends in a backslash"


def is_double_star(name: str) -> bool:
    return len(name) > 1 and not name.strip("*")


def path_regex(names: Iterable[str]) -> re.Pattern[str]:
    """The regex to match in full against a path with a slash at its end. Raises ValueError for a bad name."""
    return re.compile(
        _joined((None if is_double_star(name) else _name(name) + "/" for name in names), _ANY_NAMES)
    )


def _name(name: str) -> str:
    tokens = re.finditer(_TOKEN, name)
    return _joined((None if token[0] == "*" else _character(token) for token in tokens), _ANY_CHARACTERS)


def _joined(parts: Iterable[str | None], gap: str) -> str:
    """The parts in a row, with `gap` for each None."""
    runs = [""]
    for part in parts:
        if part is None:
            runs.append("")
        else:
            runs[-1] += part
    if len(runs) == 1:
        return runs[0]
    first, *middle, last = runs
    return first + "".join(f"(?>{gap}?{run})" for run in middle if run) + gap + last


def _character(token: re.Match[str]) -> str:
    if token["members"]:
        members = "".join(_member(*each) for each in re.findall(_MEMBER, token["members"], re.DOTALL))
        return f"(?!/)[{'^' if token['negated'] else ''}{members}]"
    if token[0] in ("[", "\\"):
        raise ValueError(_BROKEN)
    return "[^/]" if token[0] == "?" else re.escape(token[0][-1])


def _member(named: str, first: str, last: str) -> str:
    if named:
        if named[2:-2] not in _CLASSES:
            raise ValueError(f"{named:.40} is not a character class; choose from {', '.join(_CLASSES)}")
        return _CLASSES[named[2:-2]]
    low, high = first[-1], (last or first)[-1]
    if low > high:
        raise ValueError(_BROKEN)
    return f"{re.escape(low)}-{re.escape(high)}"
