"""One file's life. A file is followed through its `moved` events, so a name may have had several."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from compsuite.errors import UsageError
from compsuite.provenance.folder import LogFolder
from compsuite.query.events import parse_event
from compsuite.query.lines import LineReader, Notices
from compsuite.records import layout
from compsuite.records.events import Event
from compsuite.records.text import as_text, dumps, get_name

MAX_PATHS_OFFERED = 10


class Names:
    """A first, quick pass over the audit logs: every rename, and the paths that end in one name.

    With it, the second pass can keep the events of just the files that may come to have that name.
    """

    def __init__(self, folder: LogFolder, days: list[str], typed: str) -> None:
        self._typed = typed
        self._came_from: dict[str, list[str]] = {}
        self._namesakes: set[str] = set()
        name = as_text(os.path.basename(os.path.abspath(typed)))
        for event in _events_with(folder, days, b'"event":"moved"', dumps(f"/{name}")[1:]):
            paths = [get_name(event, key) for key in ("path", "previous_path") if key in event]
            self._namesakes.update(path for path in paths if as_text(path).endswith(f"/{name}"))
            if len(paths) == 2:
                self._came_from.setdefault(paths[0], []).append(paths[1])

    def resolve(self, notices: Notices) -> str:
        """The path that was meant, as the logs spell it."""
        absolute = "/" + os.path.abspath(self._typed).lstrip("/")
        paths = sorted(self._namesakes)
        if absolute in paths:
            return absolute
        # A root may be a symlink, and the working folder is known by its real path.
        real = _real(absolute)
        if same := [path for path in paths if real in (_real(path), as_text(_real(path)))]:
            return same[0]
        if os.path.isabs(self._typed) or os.path.lexists(absolute):
            return absolute
        ends = [path for path in paths if path.endswith(f"/{os.path.normpath(self._typed)}")]
        if len(ends) > 1:
            offered = "".join(f"\n  {path!r}" for path in ends[:MAX_PATHS_OFFERED])
            raise UsageError(f"{len(ends)} recorded paths end in {self._typed!r}. Give one in full:{offered}")
        if ends:
            notices.remark(f"taking {self._typed} to mean {ends[0]}")
        return ends[0] if ends else absolute

    def leading_to(self, path: str) -> set[str]:
        """The path, and every name from which renames lead to it."""
        found, todo = {path}, [path]
        while todo:
            new = set(self._came_from.get(todo.pop(), ())) - found
            found |= new
            todo += new
        return found


@dataclass(eq=False)
class _Life:
    events: list[Event] = field(default_factory=list)


def lives(events: Iterable[Event], path: str, earlier_names: set[str]) -> list[list[Event]]:
    """The events of each file that has had this path. The last file is the one that took it last."""
    living: dict[str, _Life] = {}
    holders: dict[_Life, None] = {}
    for event in events:
        kind, name = event["event"], get_name(event, "path")
        before = get_name(event, "previous_path") if kind == "moved" else name
        if kind == "system" or not (before in living or before in earlier_names):
            continue
        life = living.pop(before, None)
        if life is None or kind == "created":
            life = _Life()
        life.events.append(event)
        if kind != "deleted":
            living[name] = life
        if path in (before, name):
            holders.pop(life, None)
            holders[life] = None
    return [life.events for life in holders]


def _events_with(folder: LogFolder, days: list[str], one: bytes, other: bytes) -> Iterator[Event]:
    for day in days:
        with LineReader(folder, layout.audit_name(day), Notices.silent()) as lines:
            events = (parse_event(line, lines) for line in lines if one in line or other in line)
            yield from (event for event in events if event and event["event"] != "system")


def _real(path: str) -> str:
    """With the links above it resolved. The last part stays, since a symlink has a history of its own."""
    parent, name = os.path.split(path)
    return path if "\0" in path else os.path.join(os.path.realpath(parent), name)
