"""A tree read from the disk or rebuilt from the audit log, in one form: {path: (type, content, mode)}."""

import base64
import ctypes
import hashlib
import os
import stat

_TYPES = {stat.S_IFIFO: "fifo", stat.S_IFSOCK: "socket", stat.S_IFDIR: "dir"}


def name_in(event, key="path"):
    """Return the exact name in an event's field, also if it is not UTF-8."""
    exact = event.get(f"{key}_b64")
    return os.fsdecode(base64.b64decode(exact)) if exact else event[key]


def exchange(one, other):
    """Swap two names in one step, with RENAME_EXCHANGE."""
    libc, here = ctypes.CDLL(None, use_errno=True), -100
    if libc.renameat2(here, os.fsencode(one), here, os.fsencode(other), 2):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def on_disk(roots):
    """Return the tree below the roots. A file's content is its hash, and a link's is its target."""
    tree, todo = {}, [str(root) for root in roots if os.path.isdir(root)]
    while todo:
        for entry in os.scandir(todo.pop()):
            mode = entry.stat(follow_symlinks=False).st_mode
            if stat.S_ISREG(mode):
                with open(entry.path, "rb") as file:
                    kind, content = "file", hashlib.file_digest(file, "sha256").hexdigest()
            elif stat.S_ISLNK(mode):
                kind, content = "symlink", os.readlink(entry.path)
            else:
                kind, content = _TYPES.get(stat.S_IFMT(mode), "device"), None
            tree[entry.path] = kind, content, f"{stat.S_IMODE(mode):04o}"
            if kind == "dir":
                todo.append(entry.path)
    return tree


def replay(events, roots=()):
    """Return the tree that the events describe.

    It fails on an event that does not fit the tree before it, as a repeated event would not. Given the
    roots, it also fails on an event whose parent is not a folder at that point.
    """
    tree = {}
    for event in events:
        kind, path = event["event"], name_in(event)
        if kind == "system" or (kind == "modified" and path in roots):
            continue
        parent = os.path.dirname(path)
        assert not roots or parent in roots or tree.get(parent, "?")[0] == "dir", f"in no folder: {event}"
        assert (path in tree) == (kind in ("modified", "deleted")), f"does not fit: {event}"
        if kind == "deleted":
            del tree[path]
            continue
        if kind == "moved":
            assert tree.pop(name_in(event, "previous_path"), None), f"moved from nowhere: {event}"
        if kind == "modified" and "content" in event["changed"] and event["type"] == "file":
            assert event["previous_sha256"] == tree[path][1], f"does not follow: {event}"
        content = name_in(event, "link_target") if event["type"] == "symlink" else event["sha256"]
        tree[path] = event["type"], content, event["mode"]
    return tree
