"""Which version a path had at which time, according to the signed ledger. `diff` and `show` ask this."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from compsuite.content.search import END, START, LedgerSearch, Place
from compsuite.errors import NotFound, UsageError
from compsuite.query.roots import before_move
from compsuite.records.events import file_event
from compsuite.records.fields import Event, Record
from compsuite.records.text import as_text, dumps, get_name

MAX_IDS_OFFERED = 10


class Version(NamedTuple):
    """The content that a path had, and the event that says so."""

    path: str
    sha256: str | None
    """None if the file was not hashed."""
    when: str
    """In words: the event's time, or `before` and that time."""
    place: Place


Pair = tuple[Version | None, Version | None]
"""The versions before and after a change. None stands for no regular file."""


class _Step(NamedTuple):
    """One event at a name. A rename away from the name is a `deleted` that has the `new_path`."""

    place: Place
    ts: str
    kind: str
    path: str
    event: Event
    new_path: str | None = None

    @property
    def version(self) -> Version | None:
        """The content that the event describes. For a deletion that is the last one."""
        if self.event.get("type") != "file":
            return None
        when = f"before {self.ts}" if self.kind == "deleted" else self.ts
        return Version(self.path, self.event.get("sha256"), when, self.place)

    @property
    def before_and_after(self) -> Pair:
        version, event = self.version, self.event
        if version is None or self.kind in ("baseline", "created"):
            return None, version
        if self.kind == "deleted":
            return version, None
        earlier = event.get("previous_sha256", event.get("replaced_sha256", version.sha256))
        return version._replace(sha256=earlier, when=f"before {self.ts}"), version


class VersionHistory:
    """Answers questions about versions. Each method raises NotFound if the ledger has no answer."""

    def __init__(self, search: LedgerSearch) -> None:
        self._search = search

    def of_event(self, id: str) -> Pair | None:
        """The change of the event whose id starts so, or None if there is no such event."""
        found = self._search.find(
            f'"action_id":"{id}'.encode(), ["CLASSIFY"], lambda record: record["action_id"].startswith(id)
        )
        # A whole id is unique, so the earlier days need not be searched.
        matches = list(itertools.islice(found, 1 if len(id) == 36 else MAX_IDS_OFFERED))
        if len(matches) > 1:
            offered = "".join(
                f"\n  {it['action_id']} {it['event']['event']} {it['target']!r}" for _, it in matches
            )
            raise UsageError(f"the ids of several events start with {id}. Give more of it:{offered}")
        for place, record in matches:
            step = _step_of(place, record, get_name(record, "target"))
            if step.version is None or "transient" in step.event:
                what = "a file that was gone before it could be read" if step.version else "no regular file"
                raise NotFound(
                    f"that event is about {what}: {as_text(step.path)}. It has no content to compare."
                )
            return step.before_and_after
        return None

    def has_events(self, path: str) -> bool:
        return next(self._steps(path), None) is not None

    def latest(self, path: str) -> tuple[Version, str | None]:
        """The path's last version. If it is there no more, also what has become of it, in words."""
        for step in self._steps(path):
            if (version := step.version) is None:
                raise NotFound(f"{as_text(path)} is no regular file, and so has no versions. Name one file.")
            fate = f"renamed to {as_text(step.new_path)}" if step.new_path else "deleted"
            return version, f"{fate} at {step.ts}" if step.kind == "deleted" else None
        raise _unknown(path)

    def at(self, path: str, moment: str) -> Version:
        """The version at a moment."""
        if (version := self._at(path, moment, END)[0]) is None:
            raise NotFound(f"{as_text(path)}: no regular file is recorded there at {moment}.")
        return version

    def last_change(self, path: str) -> Pair:
        """The last change of the path's content. A file that was deleted and made again has changed once."""
        steps = self._steps_across_renames(path)
        for step in steps:
            before, after = step.before_and_after
            if step.kind == "created" and after and (earlier := next(steps, None)):
                last = earlier.version if earlier.kind == "deleted" else None
                before = last if last and last.sha256 != after.sha256 else None
            has_changed = "content" in step.event.get("changed", ()) or _hash(before) != _hash(after)
            if has_changed and (before or after) and step.kind != "baseline" and not step.new_path:
                return before, after
        version, _ = self.latest(path)
        raise NotFound(f"{as_text(version.path)}: no change of its content is on record.")

    def between(self, path: str, since: str | None, until: str | None) -> Pair:
        """The versions at two moments. None stands for the start of the record, and for its end."""
        after = self._at(path, until or "9", END)[0]
        before, first = self._at(path, since or "", END)
        # A file was there before its baseline, and nothing older is known of it.
        if (
            before is None
            and first
            and (first.kind == "baseline" or not since)
            and first.ts <= (until or "9")
        ):
            before = first.version
        if before is None and after is None:
            self.latest(path)
            raise NotFound(
                f"{as_text(path)}: no regular file is recorded there at either end of that period."
            )
        return before, after

    def _at(self, path: str, moment: str, before: Place) -> tuple[Version | None, _Step | None]:
        """Return the version at a moment and None, or if there was no file then, None and the next event.

        If the next event renames a file to this name, the answer is that for the file's earlier name.
        """
        later = None
        for step in self._steps(path, before):
            if step.ts <= moment:
                if step.kind != "deleted":
                    return step.version, None
                break
            if step.place == START and moment:
                raise NotFound(f"the days up to {step.ts[:10]} were pruned. Ask for {step.ts} or later.")
            later = step
        if later and later.kind == "moved":
            return self._at(get_name(later.event, "previous_path"), moment, later.place)
        return None, later

    def _steps_across_renames(self, path: str) -> Iterator[_Step]:
        """As `_steps`, but before a rename to a free name they are those of the file's earlier name."""
        steps = self._steps(path)
        while step := next(steps, None):
            yield step
            if step.kind == "moved" and _hash(step.before_and_after[0]) == _hash(step.version):
                steps = self._steps(get_name(step.event, "previous_path"), step.place)

    def _steps(self, path: str, before: Place = END) -> Iterator[_Step]:
        """The events at a name, newest first.

        Last comes what the pruned days have left, as a baseline, or else the events before a root's move.
        """

        def is_at_path(record: Record) -> bool:
            event = record["event"]
            is_there = (
                get_name(event, "path") == path and event["event"] != "system" and "transient" not in event
            )
            return is_there or (event["event"] == "moved" and get_name(event, "previous_path") == path)

        for place, record in self._search.find(dumps(as_text(path)), ["CLASSIFY"], is_at_path, before=before):
            yield _step_of(place, record, path)
        base = self._search.base
        if entry := base.index.entry(path):
            yield _Step(
                START, base.activity.last_ts, "baseline", path, file_event("baseline", path, "", entry)
            )
        elif move := self._last_move(path, before):
            yield from self._steps(*move)

    def _last_move(self, path: str, before: Place) -> tuple[str, Place] | None:
        """The path's name before its root moved, and the place of the first run that says so."""
        runs = self._search.find(b'"moved_from"', ["RUN"], lambda run: "config" in run, before=before)
        moves = [(old, place) for place, run in runs if (old := before_move(run, path))]
        return next((move for move in reversed(moves) if move[0] == moves[0][0]), None)


def _step_of(place: Place, record: Record, path: str) -> _Step:
    event = record["event"]
    if (new_path := get_name(event, "path")) != path:
        return _Step(place, record["ts"], "deleted", path, event, new_path)
    return _Step(place, record["ts"], event["event"], path, event)


def _hash(version: Version | None) -> str | None:
    return version and (version.sha256 or "not hashed")


def _unknown(path: str) -> NotFound:
    return NotFound(
        f"{as_text(path)}: no content is recorded for it. Check the name with `compsuite log --path`."
    )
