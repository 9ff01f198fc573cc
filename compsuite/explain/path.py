"""`explain`: what is known of a path, from the disk and the ledger, and what the rules make of it."""

import os
import stat
import time
from typing import Any, NamedTuple

from compsuite.classifier.conditions import Subject
from compsuite.classifier.explanation import Explainer
from compsuite.classifier.windows import WindowMatcher
from compsuite.config.model import Config
from compsuite.config.placement import real_root
from compsuite.errors import UsageError
from compsuite.paths.patterns import Patterns
from compsuite.paths.tree import is_within, nearest, parent_of
from compsuite.provenance import read_file
from compsuite.records.entry import Entry, entry_fields
from compsuite.records.events import FILE_EVENTS
from compsuite.records.text import put_name
from compsuite.records.times import SECOND_NS
from compsuite.state.load import public_keys, recorded_state
from compsuite.state.state import State
from compsuite.watcher.facts import standing_facts
from compsuite.watcher.worker.sniffing import Sniffer

# A program's headers lie well within this, and a look at one file need not take long.
SNIFFED_BYTES = 16 << 20


class Assumptions(NamedTuple):
    """What the user asks to be assumed. The rest is taken from the file."""

    kind: str
    changed: tuple[str, ...]
    facts: tuple[str, ...]
    size: int | None
    age: int | None


def explain_path(config: Config, typed: str, assumptions: Assumptions) -> dict[str, Any]:
    roots, now = config.watch.roots, time.time()
    path = _under_a_root(typed, roots)
    try:
        state = recorded_state(config.logs.dir, public_keys(config.seal, []), [])
    except PermissionError:
        # Rules can be tried by someone who may not read the logs, at the price of ages and windows.
        state = State()
    recorded, (entry, facts) = state.index.entry(path), _look(path, config)
    known = entry or recorded
    born = recorded.since if recorded else entry.mtime_ns // SECOND_NS if entry else int(now)
    subject = Subject(
        assumptions.kind,
        known.type if known else "dir" if typed.endswith("/") else "file",
        path,
        known.size if known and assumptions.size is None else assumptions.size,
        known.uid if known else None,
        max(0, int(now) - born) if assumptions.age is None else assumptions.age,
        assumptions.changed or ("content", "mtime"),
        tuple(dict.fromkeys((*facts, *(standing_facts(known) if known else ()), *assumptions.facts))),
    )
    is_dir = subject.type == "dir"
    explainer = Explainer(config, WindowMatcher(state.windows, roots).over(path, is_dir, now))
    asked = _as_event(subject, assumptions.kind)
    answer: dict[str, Any] = {}
    put_name(answer, "path", path)
    answer |= {
        "exists": entry is not None,
        "ignored": Patterns(config.watch.ignore, roots).match(path, is_dir),
    }
    if answer["ignored"]:
        return answer
    answer |= {"event": asked.kind, "type": asked.type, "size": asked.size, "uid": asked.uid}
    answer |= {"age_seconds": asked.age, "changed": asked.changed, "facts": asked.facts}
    by_event = {kind: explainer.verdict(_as_event(subject, kind)) for kind in FILE_EVENTS}
    return answer | by_event[asked.kind] | {"rules": explainer.rules(asked), "by_event": by_event}


def _as_event(subject: Subject, kind: str) -> Subject:
    if kind == "modified":
        return subject._replace(kind=kind)
    facts = tuple(fact for fact in subject.facts if fact not in ("rewritten", "backdated"))
    return subject._replace(kind=kind, changed=(), facts=facts, age=0 if kind == "created" else subject.age)


def _under_a_root(typed: str, roots: list[str]) -> str:
    """The path as events name it. It may be typed through a link to its folder, or from its root's name."""
    path = os.path.abspath(typed)
    real = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    spellings = [path]
    for root in roots:
        if is_within(real, place := real_root(root)):
            spellings.append(root + real[len(place) :])
    spellings += (os.path.normpath(os.path.join(parent_of(root) or "/", typed)) for root in roots)
    for spelling in spellings:
        if nearest(spelling, roots) not in (None, spelling):
            return spelling
    raise UsageError(f"{path} is not below a root, so no rule applies. The roots: {', '.join(roots):.2000}")


def _look(path: str, config: Config) -> tuple[Entry | None, tuple[str, ...]]:
    try:
        entry = Entry(*entry_fields(os.lstat(path)))
    except (FileNotFoundError, NotADirectoryError):
        return None, ()
    if stat.S_ISLNK(entry.mode):
        inside = nearest(os.path.realpath(path), map(real_root, config.watch.roots))
        return entry, () if inside else ("outside-root",)
    if stat.S_ISDIR(entry.mode):
        return entry, () if os.access(path, os.R_OK | os.X_OK) else ("unreadable",)
    if not stat.S_ISREG(entry.mode):
        return entry, ()
    sniffer = Sniffer()
    if read_file(path, sniffer.feed, limit=SNIFFED_BYTES).error:
        return entry, ("unreadable",)
    too_large = entry.size > config.watch.max_hash_gib * 2**30
    return entry._replace(content=sniffer.content), ("unhashed",) if too_large else ()
