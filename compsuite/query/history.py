"""`history`: the events of one file. It is followed through its renames, and several files may have had one
name.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from compsuite.errors import UsageError
from compsuite.provenance.folder import LogFolder
from compsuite.query.events import parse_event
from compsuite.query.lines import LineReader, Notices
from compsuite.records import layout
from compsuite.records.fields import Event
from compsuite.records.text import as_text, dumps, get_name

MAX_PATHS_OFFERED = 10


class RenameIndex:
    """Every rename in the audit logs, and the recorded paths that end in the name that the user typed.

    It comes from a quick first pass, so that the second need only keep the events of files that may get that
    name.
    """

    def __init__(self, folder: LogFolder, days: list[str], typed: str) -> None:
        self._typed = typed
        self._renamed_from: dict[str, list[str]] = {}
        self._paths_with_name: set[str] = set()
        name = as_text(os.path.basename(os.path.abspath(typed)))
        for event in _file_events_containing(folder, days, b'"event":"moved"', dumps(f"/{name}")[1:]):
            paths = [get_name(event, key) for key in ("path", "previous_path") if key in event]
            self._paths_with_name.update(path for path in paths if as_text(path).endswith(f"/{name}"))
            if len(paths) == 2:
                self._renamed_from.setdefault(paths[0], []).append(paths[1])

    def resolve(self, notices: Notices) -> str:
        """The path that the user meant, as the logs spell it. Raises UsageError if several fit."""
        absolute = "/" + os.path.abspath(self._typed).lstrip("/")
        paths = sorted(self._paths_with_name)
        if absolute in paths:
            return absolute
        # A root may be a symlink, and the working folder is known by its real path.
        real = _resolve_parent(absolute)
        if same := [
            path for path in paths if real in (_resolve_parent(path), as_text(_resolve_parent(path)))
        ]:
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
            new = set(self._renamed_from.get(todo.pop(), ())) - found
            found |= new
            todo += new
        return found


@dataclass(eq=False)
class _FileHistory:
    """One file's events. It is compared by identity, so that it can be a key."""

    events: list[Event] = field(default_factory=list)


def file_histories(events: Iterable[Event], path: str, earlier_names: set[str]) -> list[list[Event]]:
    """The events of each file that has had this path. The last file is the one that took it last."""
    by_current_path: dict[str, _FileHistory] = {}
    had_the_path: dict[_FileHistory, None] = {}
    for event in events:
        kind, name = event["event"], get_name(event, "path")
        before = get_name(event, "previous_path") if kind == "moved" else name
        if kind == "system" or not (before in by_current_path or before in earlier_names):
            continue
        history = by_current_path.pop(before, None)
        if history is None or kind == "created":
            history = _FileHistory()
        history.events.append(event)
        if kind != "deleted":
            by_current_path[name] = history
        if path in (before, name):
            had_the_path.pop(history, None)
            had_the_path[history] = None
    return [history.events for history in had_the_path]


def _file_events_containing(folder: LogFolder, days: list[str], one: bytes, other: bytes) -> Iterator[Event]:
    """The file events whose lines contain either string. The other lines are not parsed."""
    for day in days:
        with LineReader(folder, layout.audit_name(day), Notices.silent()) as lines:
            events = (parse_event(line, lines) for line in lines if one in line or other in line)
            yield from (event for event in events if event and event["event"] != "system")


def _resolve_parent(path: str) -> str:
    """The path with the links above it resolved. The last part stays, since a symlink has a history of its
    own.
    """
    parent, name = os.path.split(path)
    return path if "\0" in path else os.path.join(os.path.realpath(parent), name)
