"""An event in the Elastic Common Schema, with the `event.action` values that Auditbeat uses."""

import os
from typing import Any

from compsuite import __version__
from compsuite.query.fields import extension, present, rest, summary
from compsuite.records.events import Event
from compsuite.records.severity import Severity

ECS_VERSION = "8.17.0"
_LEVELS = {"Normal": "info", "Warning": "warning", "Error": "error"}
_ACTIONS = {"baseline": "initial_scan", "created": "created", "moved": "moved", "deleted": "deleted"}
_TYPES = {"created": "creation", "modified": "change", "moved": "change", "deleted": "deletion"}
_MAPPED = frozenset(
    ("ts", "id", "rule", "reason", "path", "type", "sha256", "size", "mode", "uid", "gid", "mtime")
) | {"link_target", "error"}


def ecs_document(event: Event, host: str) -> dict[str, Any]:
    hashes = [event.get("sha256"), event.get("previous_sha256")]
    document = {
        "@timestamp": event["ts"],
        "ecs": {"version": ECS_VERSION},
        "message": summary(event),
        "event": {
            "id": event["id"],
            "kind": "alert" if event["severity"] == Severity.ERROR else "event",
            "category": ["configuration" if event["event"] == "system" else "file"],
            "type": [_TYPES.get(event["event"], "info")],
            "action": _actions(event),
            "severity": Severity(event["severity"]).rank,
            "reason": event["reason"],
            "module": "compsuite",
            "dataset": "compsuite.audit",
        },
        "log": {"level": _LEVELS[event["severity"]]},
        "rule": {"name": event["rule"]},
        "file": _file(event),
        "related": {"hash": list(dict.fromkeys(filter(None, hashes)))} if any(hashes) else None,
        "error": {"message": event["error"]} if "error" in event else None,
        "host": {"name": host.lower(), "hostname": host},
        "agent": {"type": "compsuite", "version": __version__},
        "compsuite": rest(event, _MAPPED),
    }
    return present(document)


def _actions(event: Event) -> list[str]:
    kind: str = event["event"]
    changed = set(event.get("changed", ()))
    if kind == "system":
        return [event["rule"]]
    if kind != "modified":
        return [_ACTIONS.get(kind, kind)]
    return ["updated"] * ("content" in changed) + ["attributes_modified"] * (changed != {"content"})


def _file(event: Event) -> dict[str, Any]:
    directory, name = os.path.split(event["path"])
    owners = {key: str(event[key]) for key in ("uid", "gid") if event.get(key) is not None}
    fields = {
        "path": event["path"],
        "directory": directory,
        "name": name,
        "extension": extension(event, name),
        "type": event.get("type"),
        "size": event.get("size") if event.get("type") == "file" else None,
        "mode": event.get("mode"),
        "mtime": event.get("mtime"),
        "target_path": event.get("link_target"),
        "hash": {"sha256": event["sha256"]} if event.get("sha256") else None,
    }
    return present(fields | owners)
