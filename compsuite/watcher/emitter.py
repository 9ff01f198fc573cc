"""From looks to the events that lead from what was recorded to what was found."""

import itertools
from collections.abc import Callable

from compsuite.paths.tree import parent_of
from compsuite.records.entry import SAVE_SECONDS, UNTRUSTED_CTIME, Entry, unpack
from compsuite.records.events import Equivalent, Event, file_event, state_of, transient_event
from compsuite.records.record import new_record
from compsuite.records.text import put_name
from compsuite.records.times import SECOND_NS
from compsuite.state.index import Index
from compsuite.watcher.compare import Look, changes, is_rotation
from compsuite.watcher.context import Output
from compsuite.watcher.facts import change_facts, standing_facts
from compsuite.watcher.pending_queue import Dirty

_ROOT_CHANGES = ("mode", "owner", "xattrs")
_ROOT_FIELDS = ("type", "sha256", "size", "mode", "uid", "gid")


class Teller:
    def __init__(
        self,
        out: Output,
        index: Index,
        is_baseline: Callable[[Dirty], bool],
        is_folder: Callable[[str], bool],
    ) -> None:
        self.now_seconds = 0
        self._out = out
        self._index = index
        self._is_baseline = is_baseline
        self._is_recorded_folder = is_folder

    def tell(self, looks: list[Look], is_chain: bool) -> None:
        """The looks are a chain of renames, or transient paths in order, or a single path."""
        if is_chain:
            self._chain(looks)
        elif looks[0].is_transient:
            self.tell_transient([look.dirty for look in looks])
        else:
            self._in_place(looks[0])

    def tell_transient(self, by_path: list[Dirty]) -> None:
        """With the folders that they were in, if those came and went too."""
        paths = {dirty.path: dirty for dirty in by_path}
        folders = set()
        for dirty in by_path:
            folder = dirty.folder
            while folder and folder not in folders and not self._is_recorded_folder(folder):
                folders.add(folder)
                paths.setdefault(folder, dirty)
                folder = parent_of(folder)
        # Where such a folder had the name of a recorded file, that file was not there meanwhile.
        displaced = [Look(Dirty(it, paths[it].source, 0), self._index.entry(it), 0) for it in sorted(folders)]
        for look in displaced:
            self._deleted(look)
        for kind, order in (("created", sorted(paths)), ("deleted", sorted(paths, reverse=True))):
            for path in order:
                event = transient_event(
                    kind, path, paths[path].source, path in folders or paths[path].born_folder
                )
                self._out.file_event(event, path, ("transient",), 0)
        for look in displaced:
            if look.old is not None:
                self._emit("created", look, look.old, look.old)

    def tell_root(self, look: Look) -> None:
        """A root has no line until its mode, its owner or its ACL changes."""
        assert look.new is not None
        if (packed := self._index.roots.get(look.path)) is None:
            event, entry = file_event("", look.path, "", look.new), self._with_age("baseline", look.new)
            record = new_record("SCAN", look.path, "root") | {name: event[name] for name in _ROOT_FIELDS}
            self._out.record(record | {"state": state_of(entry)})
            return
        old = unpack(packed)
        if changed := [change for change in changes(old, look.new) if change in _ROOT_CHANGES]:
            self._emit("modified", look, _carried(old, look.new), old, changed=changed)

    def is_urgent(self, peek: Look) -> bool:
        """Whether what a peek has found is an Error that must not wait for the path to settle."""
        assert peek.new is not None
        facts = (*peek.facts, *standing_facts(peek.new))
        news = set(facts) - {"growing", *(standing_facts(peek.old) if peek.old else ())}
        event = file_event("modified" if peek.old else "created", peek.path, peek.dirty.source, peek.new)
        return bool(news or peek.dirty.may_be_closed) and self._out.is_error(event, peek.path, facts)

    def record_read(self, look: Look) -> None:
        if look.read is not None:
            self._out.record(look.read)
            look.read = None

    def created(self, look: Look) -> None:
        if look.new is not None:
            kind = "baseline" if self._is_baseline(look.dirty) else "created"
            self._emit(kind, look, self._with_age(kind, look.new), None)

    def _chain(self, chain: list[Look]) -> None:
        steps, last = list(itertools.pairwise(chain)), chain[0]
        replaces = last.old is not None and not (last.was_folder or last.is_folder)
        is_new = self._is_new(chain[1].old)
        # A rotation fills the name that it frees, and a save does not.
        if not (is_new and chain[1].new is None):
            replaces &= not is_rotation(chain[1].path, last.path)
        if replaces and is_new:
            self._save(*steps.pop(0))
        else:
            self._deleted(last)
        for target, source in steps:
            self._move(target, source, self._replacement(last) if replaces and target is last else None)
        self.created(chain[-1])

    def _save(self, final: Look, temporary: Look) -> None:
        """A save whose temporary name was recorded meanwhile is told like one that was too quick for that."""
        self._deleted(temporary, saved_as=final.path)
        final.dirty.via = temporary.path
        self._in_place(final)

    def _move(self, target: Look, source: Look, replacement: Equivalent | None) -> None:
        assert source.old is not None and target.new is not None
        old = self._aged(source.old)
        new = self._continued(old, target.new)
        changed = _changes_seen(target, old, new)
        moved, equivalent = old if changed else new, replacement
        if target.old is None and self._is_new(source.old):
            # Had the program been quicker, this would have been the file's `created`.
            event = file_event("created", target.path, target.dirty.source, new)
            equivalent = Equivalent(
                event, target.facts + standing_facts(new), self.now_seconds - new.since, source.path
            )
        # Told apart, so that a rename cannot hide a change from the rules on `modified`.
        self._emit("moved", target, moved, old, previous_path=source.path, equivalent=equivalent)
        if changed:
            self._emit("modified", target, new, old, changed=changed)

    def _replacement(self, look: Look) -> Equivalent | None:
        """The `modified` event that a move onto a recorded file amounts to."""
        assert look.old is not None and look.new is not None
        new = _carried(look.old, look.new)
        if not (changed := changes(look.old, new)):
            return None
        event, facts = _described("modified", look, new, look.old, changed)
        return Equivalent(event, facts, self.now_seconds - new.since, None)

    def _in_place(self, look: Look) -> None:
        old, new = look.old, look.new
        if old is None or new is None or old.type != new.type:
            self._deleted(look)
            self.created(look)
        elif changed := _changes_seen(look, old, new := self._continued(self._aged(old), new)):
            self._emit("modified", look, new, old, changed=changed)
        elif new.inode != old.inode or (new.type != "dir" and new.ctime_ns != old.ctime_ns):
            look.read = look.read or new_record("SCAN", look.path, "restat")
            look.read["state"] = state_of(new)
        elif look.read is not None and look.read["detail"] == "content" and not new.unreadable:
            look.read["detail"] = "rehash"
        self.record_read(look)

    def _deleted(self, look: Look, saved_as: str | None = None) -> None:
        if look.old is not None:
            event = file_event("deleted", look.path, look.dirty.source, look.old)
            if saved_as is not None:
                put_name(event, "saved_as", saved_as)
            age = self.now_seconds - look.old.since
            self._out.file_event(event, look.path, standing_facts(look.old), age)

    def _emit(
        self,
        kind: str,
        look: Look,
        entry: Entry,
        old: Entry | None,
        changed: list[str] | None = None,
        previous_path: str | None = None,
        equivalent: Equivalent | None = None,
    ) -> None:
        self.record_read(look)
        event, facts = _described(kind, look, entry, old, changed)
        if previous_path is not None:
            put_name(event, "previous_path", previous_path)
            if equivalent and "previous_sha256" in equivalent.event:
                event["replaced_sha256"] = equivalent.event["previous_sha256"]
        elif look.dirty.via and look.dirty.via != look.path:
            put_name(event, "via", look.dirty.via)
        event["state"] = state_of(entry)
        self._out.file_event(event, look.path, facts, self.now_seconds - entry.since, equivalent)

    def _with_age(self, kind: str, entry: Entry) -> Entry:
        """The entry of a path that is recorded for the first time."""
        if (since := self._index.deletions.since(entry)) is not None:
            return entry._replace(since=since)
        # An mtime in the future would keep a file young.
        now = self.now_seconds
        return entry._replace(since=min(now, entry.mtime_ns // SECOND_NS) if kind == "baseline" else now)

    def _is_new(self, entry: Entry | None) -> bool:
        return entry is not None and entry.is_new and self.now_seconds - entry.since <= SAVE_SECONDS

    def _aged(self, entry: Entry) -> Entry:
        return entry._replace(is_new=False) if entry.is_new and not self._is_new(entry) else entry

    def _continued(self, old: Entry, new: Entry) -> Entry:
        """A restore may be recorded before it has set the mtime, and is then known only by its last event."""
        new = _carried(old, new)
        since = self._index.deletions.since(new) if new.is_new else None
        return new if since is None or since >= new.since else new._replace(since=since, is_new=False)


def _described(
    kind: str, look: Look, entry: Entry, old: Entry | None, changed: list[str] | None
) -> tuple[Event, tuple[str, ...]]:
    """An event without its state, and the facts that hold for it."""
    event = file_event(kind, look.path, look.dirty.source, entry)
    facts = look.facts + standing_facts(entry)
    if old is not None and changed:
        event["changed"] = changed
        if entry.type == "file":
            event["previous_sha256"] = old.sha256 and old.sha256.hex()
            if "content" in changed:
                facts += change_facts(old, entry, look.continuity)
        before = file_event(kind, "", "", old)
        for name in ("mode", "uid", "gid") if entry.type == "dir" else ("mode", "uid", "gid", "size"):
            if before[name] != event[name]:
                event[f"previous_{name}"] = before[name]
    for fact in ("growing", "unhashed") if facts else ():
        if fact in facts:
            event[fact] = True
    if entry.unreadable:
        event["error"] = look.error or "it could not be read before, and was not tried again"
        facts += () if old and old.unreadable else ("unreadable",)
    return event, facts


def _changes_seen(look: Look, old: Entry, new: Entry) -> list[str]:
    """With `written` for a file that was written to and then put back as it was."""
    changed = changes(old, new)
    # The writes that were reported may be those of the recorded version. Later ones have moved the ctime.
    is_later = old.ctime_ns != new.ctime_ns or old.ctime_ns == UNTRUSTED_CTIME
    was_written = look.dirty.written and not look.births and old.inode == new.inode
    was_written |= look.dirty.was_written and look.old is not None and look.old.inode == old.inode
    if (
        was_written
        and new.type == "file"
        and is_later
        and not {"content", "mtime", "access"}.intersection(changed)
    ):
        return [*changed, "written"]
    return changed


def _carried(old: Entry, new: Entry) -> Entry:
    """The new entry, with what only the old one knows."""
    new = new._replace(since=old.since, is_new=old.is_new)
    return new._replace(sha256=old.sha256, xattrs=old.xattrs, content=old.content) if new.unreadable else new
