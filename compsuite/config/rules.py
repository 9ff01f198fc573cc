"""The rule language, the built-in rules, and how a user's rules combine with them."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, field_validator, model_validator

from compsuite.config.values import Age, AnySeverity, Extension, Interval, Pattern, Section, Size, Uid, folded
from compsuite.records.events import SYSTEM_EVENTS
from compsuite.records.severity import Severity

CLASSIFIER_FAILED = "classifier-failed"
DEFAULT_RULE = "default"

EventKind = Literal["baseline", "created", "modified", "moved", "deleted"]
FileType = Literal["file", "dir", "symlink", "fifo", "socket", "device"]
Fact = Literal[
    "outside-root",
    "unreadable",
    "unhashed",
    "transient",
    "growing",
    "rewritten",
    "executable-content",
    "script",
    "world-writable",
    "setuid",
    "backdated",
]
Change = Literal["content", "mode", "owner", "xattrs", "mtime", "access", "written"]

NOT_CONDITIONS = {"name", "severity", "enabled", "owner"}
# With `silent_seconds` there is no event to test, and these say which files are waited for.
FEED_KEYS = ("paths", "except_paths", "extensions", "except_extensions")

T = TypeVar("T")
Keywords = list[Annotated[T, BeforeValidator(folded)]]


class Rule(Section):
    """It matches when all the conditions given hold; a list holds when any of its items does."""

    name: str
    severity: AnySeverity
    enabled: bool = True
    owner: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """Who follows up on what the rule finds."""
    events: Keywords[EventKind] | None = None
    types: Keywords[FileType] | None = None
    paths: list[Pattern] | None = None
    except_paths: list[Pattern] | None = None
    extensions: list[Extension] | None = None
    except_extensions: list[Extension] | None = None
    min_size: Size | None = None
    max_size: Size | None = None
    changed: Keywords[Change] | None = None
    except_owners: list[Uid] | None = None
    min_age: Age | None = None
    max_age: Age | None = None
    when: Keywords[Fact] | None = None
    except_when: Keywords[Fact] | None = None
    more_than: Annotated[int, Field(ge=0, le=1_000_000)] | None = None
    within_seconds: Interval | None = None
    per: Annotated[Literal["path", "root"], BeforeValidator(folded)] | None = None
    silent_seconds: Interval | None = None

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        # The name stands unquoted in an escalation line.
        if not re.fullmatch(r"\w[\w.-]{0,63}", name) or name == DEFAULT_RULE:
            raise ValueError('must be 1 to 64 letters, digits, "-", "_" or ".", and not "default"')
        return name

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if problem := next(self._problems(), None):
            raise ValueError(problem)
        return self

    @property
    def is_fixed(self) -> bool:
        """Whether CompSuite itself decides when the rule applies, so that only its severity can be set."""
        return self.name in SYSTEM_EVENTS or self.name == CLASSIFIER_FAILED

    @property
    def judges_files(self) -> bool:
        return self.enabled and not self.is_fixed and self.silent_seconds is None

    def _problems(self) -> Iterator[str]:
        conditions = self.model_fields_set - NOT_CONDITIONS
        if self.is_fixed:
            least = SYSTEM_EVENTS.get(self.name, Severity.ERROR)
            if not self.enabled:
                yield "cannot be turned off"
            if self.severity.rank < least.rank:
                yield f"its severity can be raised, but not set below {least}"
            if conditions:
                yield f"takes only a severity, not {', '.join(sorted(conditions))}"
        if self.silent_seconds is not None and (others := conditions - {"silent_seconds", *FEED_KEYS}):
            yield f"silent_seconds goes only with {', '.join(FEED_KEYS)}; remove {', '.join(sorted(others))}"
        if self.per is not None and self.more_than is None:
            yield "per needs more_than and within_seconds; give both, or remove it"
        if (self.more_than is None) != (self.within_seconds is None):
            yield "more_than and within_seconds go together; give both"
        if self.min_size is not None and self.max_size is not None and self.min_size > self.max_size:
            yield "min_size must not be larger than max_size"
        if self.min_age is not None and self.max_age is not None and self.min_age > self.max_age:
            yield "min_age must not be larger than max_age"


_PRESENT = ["baseline", "created", "modified", "moved"]
_FORBIDDEN = ".exe .sh .bat .cmd .ps1 .dll .so .msi .scr .vbs"
_EXPECTED = (
    ".wav .mp3 .flac .ogg .opus .m4a .json .jsonl .ndjson .txt .md .csv .tsv .log .vtt .srt"
    " .xml .yaml .yml .html .pdf .png .jpg .jpeg .parquet .gz .zip"
)

BUILT_IN: dict[str, dict[str, Any]] = {
    "outside-root": {"severity": "Error", "events": _PRESENT, "when": ["outside-root"]},
    "forbidden-extension": {
        "severity": "Error",
        "events": _PRESENT,
        "types": ["file", "symlink", "fifo", "socket", "device"],
        "extensions": _FORBIDDEN.split(),
    },
    "unreadable": {"severity": "Error", "events": _PRESENT, "when": ["unreadable"]},
    "executable-content": {"severity": "Error", "events": _PRESENT, "when": ["executable-content"]},
    "setuid": {"severity": "Error", "events": _PRESENT, "types": ["file"], "when": ["setuid"]},
    CLASSIFIER_FAILED: {"severity": "Error"},
    "written-back": {"severity": "Warning", "events": ["modified"], "changed": ["written"]},
    "unexpected-extension": {
        "severity": "Warning",
        "events": _PRESENT,
        "types": ["file"],
        "except_extensions": _EXPECTED.split(),
    },
    "empty-file": {
        "severity": "Warning",
        "events": _PRESENT,
        "types": ["file"],
        "max_size": 0,
        "except_when": ["growing"],
    },
    "frequent-modification": {
        "severity": "Warning",
        "events": ["modified"],
        "except_when": ["growing"],
        "more_than": 10,
        "within_seconds": 60,
    },
    "deletion": {"severity": "Warning", "events": ["deleted"]},
    "unhashed": {"severity": "Warning", "events": _PRESENT, "when": ["unhashed"]},
    "world-writable": {"severity": "Warning", "events": _PRESENT, "when": ["world-writable"]},
    "backdated": {"severity": "Warning", "events": ["modified"], "when": ["backdated"]},
}


def with_built_in(given: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The built-in rules, each with the keys that the user replaced, and then the user's own."""
    rules = {name: {"name": name, **keys} for name, keys in BUILT_IN.items()}
    seen = set()
    for number, rule in enumerate(given, 1):
        name = rule.get("name")
        if not isinstance(name, str):
            raise ValueError(f'rule number {number} needs a name, as in name = "my-rule"')
        if name in seen:
            raise ValueError(f"two rules are named {name!r}; give each its own name")
        seen.add(name)
        default = {"severity": SYSTEM_EVENTS[name]} if name in SYSTEM_EVENTS else {}
        rules[name] = rules.get(name, default) | rule
    return list(rules.values())
