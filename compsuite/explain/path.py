"""`compsuite explain`: gather what the disk and the ledger know of a path, and apply the rules to it."""

import os
import pwd
import stat
import time
from typing import Any, NamedTuple

from compsuite.classifier.explanation import Explainer
from compsuite.classifier.windows import WindowMatcher
from compsuite.config.actors import user_or_uid
from compsuite.config.base_condition import Facts, Subject
from compsuite.config.facts import MODIFICATION_FACTS
from compsuite.config.model import Config
from compsuite.config.placement import real_root
from compsuite.errors import UsageError
from compsuite.paths.patterns import Patterns
from compsuite.paths.tree import is_within, nearest, parent_of
from compsuite.provenance import read_file
from compsuite.records.entry import Entry, entry_fields
from compsuite.records.events import FILE_EVENTS
from compsuite.records.fields import Actor, Event
from compsuite.records.text import as_text, put_name
from compsuite.records.times import SECOND_NS
from compsuite.state.load import public_keys, recorded_state
from compsuite.state.state import State
from compsuite.watcher.facts import entry_facts
from compsuite.watcher.worker.sniffing import Sniffer

# Only this much of the file is read. A program's headers lie well within it, and it is quick to read.
SNIFFED_BYTES = 16 << 20
UNKNOWN_UID = -1


class Assumptions(NamedTuple):
    """What the command's options say to assume about the event. The rest is taken from the file."""

    kind: str
    changed: tuple[str, ...]
    facts: tuple[str, ...]
    size: int | None
    age: int | None
    actors: list[Actor]


def assumed_actors(users: list[str], programs: list[str]) -> list[Actor]:
    """Pair each `--user` with a `--program`. The last of either list stands for the rest of the other."""
    actors: list[Actor] = []
    for at in range(max(len(users), len(programs))):
        uid, name = _assumed_user(users[min(at, len(users) - 1)]) if users else (UNKNOWN_UID, "some user")
        exe = programs[min(at, len(programs) - 1)] if programs else "some program"
        if programs and not exe.startswith("/"):
            raise UsageError(f"--program must be an absolute path, such as /usr/bin/dpkg; found {exe!r}")
        # The kernel reports a program by its real path.
        exe = as_text(os.path.realpath(exe)) if programs else exe
        login: Any = {"uid": uid, "user": name, "login_uid": uid, "login": name}
        actors.append(login | {"pid": 0, "ppid": 0, "exe": exe, "audit_id": ""})
    return actors


def _assumed_user(typed: str) -> tuple[int, str | None]:
    """The uid and the name of a user, as far as this machine knows them."""
    try:
        user = user_or_uid(typed)
    except ValueError as error:
        raise UsageError(f"--user {error}; found {typed!r}") from None
    try:
        found = pwd.getpwuid(user) if isinstance(user, int) else pwd.getpwnam(user)
    except KeyError:
        return (user, None) if isinstance(user, int) else (UNKNOWN_UID, user)
    return found.pw_uid, as_text(found.pw_name)


def explain_path(config: Config, typed: str, assumptions: Assumptions) -> dict[str, Any]:
    """Return what `explain --json` prints for the path as the user typed it."""
    roots, now = config.watch.roots, time.time()
    path = _resolve(typed, roots)
    try:
        state = recorded_state(config.logs.dir, public_keys(config.seal, []), [])
    except PermissionError:
        # Someone who may not read the logs can still try rules out, but without recorded ages and windows.
        state = State()
    recorded, (on_disk, facts) = state.index.entry(path), _probe(path, config)
    known = on_disk or recorded
    first_seen = recorded.since if recorded else on_disk.mtime_ns // SECOND_NS if on_disk else int(now)
    event: Event = {
        "type": known.type if known else "dir" if typed.endswith("/") else "file",
        "size": known.size if known and assumptions.size is None else assumptions.size,
        "uid": known.uid if known else None,
        "changed": list(assumptions.changed or ("content", "mtime")),
    }
    if assumptions.actors:
        event["actors"] = assumptions.actors
    facts = tuple(dict.fromkeys((*facts, *(entry_facts(known) if known else ()), *assumptions.facts)))
    age = max(0, int(now) - first_seen) if assumptions.age is None else assumptions.age
    subjects = {kind: _as_kind(Subject(event, path, facts, age), kind) for kind in FILE_EVENTS}
    is_dir = event["type"] == "dir"
    answer: dict[str, Any] = {}
    put_name(answer, "path", path)
    answer |= {
        "exists": on_disk is not None,
        "ignored": Patterns(config.watch.ignore, roots).match(path, is_dir),
    }
    if answer["ignored"]:
        return answer
    explainer = Explainer(config, WindowMatcher(state.windows, roots).covering(path, is_dir, now))
    asked = subjects[assumptions.kind]
    answer |= {key: asked.event[key] for key in ("event", "type", "size", "uid")}
    answer |= {"age_seconds": asked.age, "changed": asked.event["changed"], "facts": asked.facts}
    by_event = {kind: explainer.verdict(subject) for kind, subject in subjects.items()}
    return answer | by_event[assumptions.kind] | {"rules": explainer.rules(asked), "by_event": by_event}


def _as_kind(subject: Subject, kind: str) -> Subject:
    """The subject as an event of this kind, without what such an event cannot have."""
    event = subject.event | {"event": kind}
    if kind == "baseline":
        event.pop("actors", None)
    if kind == "modified":
        return subject._replace(event=event)
    facts = tuple(fact for fact in subject.facts if fact not in MODIFICATION_FACTS)
    return Subject(event | {"changed": []}, subject.path, facts, 0 if kind == "created" else subject.age)


def _resolve(typed: str, roots: list[str]) -> str:
    """Return the path as events spell it.

    It may be typed through a symlink to its folder, or starting with its root's name.
    """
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


def _probe(path: str, config: Config) -> tuple[Entry | None, Facts]:
    """Return the path's entry as it is on disk, if it exists, and the facts that examining it shows."""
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
