"""The conditions that need neither a pattern nor a count: what each tests, and what it found in words."""

from collections.abc import Callable
from typing import Any, NamedTuple

from compsuite.records.text import as_text
from compsuite.records.times import duration


class Subject(NamedTuple):
    """What rules can ask about a file event. A size or an owner is None where it is not known."""

    kind: str
    type: str
    path: str
    size: int | None
    uid: int | None
    age: int
    changed: tuple[str, ...]
    facts: tuple[str, ...]


def _has_extension(extensions: list[str], it: Subject) -> bool:
    return it.path.lower().endswith(tuple(extensions))


def _size(it: Subject) -> int | None:
    return None if it.type == "dir" else it.size


TESTS: dict[str, Callable[[Any, Subject], bool]] = {
    "events": lambda kinds, it: it.kind in kinds,
    "types": lambda types, it: it.type in types,
    "extensions": _has_extension,
    "except_extensions": lambda extensions, it: not _has_extension(extensions, it),
    "min_size": lambda least, it: (size := _size(it)) is not None and size >= least,
    "max_size": lambda most, it: (size := _size(it)) is not None and size <= most,
    "changed": lambda changes, it: any(change in it.changed for change in changes),
    "except_owners": lambda uids, it: it.uid not in uids,
    "min_age": lambda least, it: it.age >= least,
    "max_age": lambda most, it: it.age <= most,
    "when": lambda facts, it: any(fact in it.facts for fact in facts),
    "except_when": lambda facts, it: not any(fact in it.facts for fact in facts),
}

_FACT_WORDS = {
    "outside-root": "the link leads out of every root",
    "unreadable": "it cannot be read",
    "unhashed": "it is too large to hash",
    "transient": "it came and went before it could be read",
    "growing": "it is still being written",
    "rewritten": "its old bytes are no longer its start",
    "executable-content": "its content is a program (ELF, PE or Mach-O)",
    "script": "it starts with #!",
    "world-writable": "anyone may write to it",
    "setuid": "it is setuid or setgid",
    "backdated": "its content changed and its mtime did not advance",
}


def found(key: str, value: Any, it: Subject) -> str:
    """The part of the event that the condition tests, whether it holds or not."""
    match key:
        case "events":
            return f"the event is {it.kind}"
        case "types":
            return f"its type is {it.type}"
        case "extensions" | "except_extensions":
            extension = extension_of(it.path, value)
            return f"its extension is {extension}" if extension else "it has no extension"
        case "min_size" | "max_size":
            return "it has no known size" if _size(it) is None else f"its size is {it.size} bytes"
        case "changed":
            return f"its {', '.join(it.changed)} changed" if it.changed else "nothing is listed as changed"
        case "except_owners":
            return "its owner is not known" if it.uid is None else f"its owner is uid {it.uid}"
        case "min_age" | "max_age":
            return f"it is {duration(it.age)} old"
    words = [_FACT_WORDS[fact] for fact in value if fact in it.facts]
    return "; ".join(words) or "no such fact holds"


def extension_of(path: str, listed: list[str]) -> str:
    """The longest of those listed that the path has, or else what follows the name's last dot."""
    name = path.rpartition("/")[2]
    last = name[name.rfind(".") :] if "." in name else ""
    return as_text(max(filter(name.lower().endswith, listed), key=len, default=last))
