"""An event in the Open Cybersecurity Schema Framework, as File System Activity."""

import datetime
import os
from typing import Any

from compsuite import __version__
from compsuite.query.fields import extension, present, rest, summary
from compsuite.records.events import Event

OCSF_VERSION = "1.7.0"
CLASS_UID = 1001
_OTHER = 99
_SEVERITIES = {"Normal": (1, "Informational"), "Warning": (3, "Medium"), "Error": (4, "High")}
_ACTIVITIES = {"created": (1, "Create"), "deleted": (4, "Delete"), "moved": (5, "Rename")}
# A device is `Other`: the audit line does not tell a block device from a character device.
_FILE_TYPES = {
    None: (0, "Unknown"),
    "file": (1, "Regular File"),
    "dir": (2, "Folder"),
    "socket": (5, "Local Socket"),
    "fifo": (6, "Named Pipe"),
    "symlink": (7, "Symbolic Link"),
}
_MAPPED = frozenset(("ts", "id", "rule", "path", "previous_path", "type", "sha256", "size", "uid", "mtime"))
_EPOCH = datetime.datetime.fromtimestamp(0, datetime.UTC)


def ocsf_document(event: Event, host: str) -> dict[str, Any]:
    activity_id, activity_name = _activity(event)
    severity_id, severity = _SEVERITIES[event["severity"]]
    is_move = event["event"] == "moved"
    document = {
        "time": _milliseconds(event["ts"]),
        "category_uid": 1,
        "category_name": "System Activity",
        "class_uid": CLASS_UID,
        "class_name": "File System Activity",
        "activity_id": activity_id,
        "activity_name": activity_name,
        "type_uid": CLASS_UID * 100 + activity_id,
        "type_name": f"File System Activity: {'Other' if activity_id == _OTHER else activity_name}",
        "severity_id": severity_id,
        "severity": severity,
        "message": summary(event),
        "file": _file(event, event["previous_path" if is_move else "path"]),
        "file_result": _file(event, event["path"]) if is_move else None,
        # The class requires an actor. The file's owner is known, but not who changed it.
        "actor": {"user": {"name": "unknown", "type_id": 0, "type": "Unknown"}},
        "device": {"hostname": host, "type_id": 0, "type": "Unknown"},
        "metadata": {
            "version": OCSF_VERSION,
            "uid": event["id"],
            "event_code": event["rule"],
            "original_time": event["ts"],
            "log_name": "audit",
            "product": {"name": "CompSuite", "vendor_name": "CompSuite", "version": __version__},
        },
        "unmapped": rest(event, _MAPPED),
    }
    return present(document)


def _activity(event: Event) -> tuple[int, str]:
    kind, changed = event["event"], set(event.get("changed", ()))
    if kind != "modified":
        return _ACTIVITIES.get(kind, (_OTHER, event["rule"] if kind == "system" else kind))
    if "content" in changed:
        return 3, "Update"
    return (7, "Set Security") if changed & {"mode", "owner", "access"} else (6, "Set Attributes")


def _file(event: Event, path: str) -> dict[str, Any]:
    parent, name = os.path.split(path)
    type_id, type_name = _FILE_TYPES.get(event.get("type"), (_OTHER, event.get("type")))
    sha256, uid, mtime = event.get("sha256"), event.get("uid"), event.get("mtime")
    fields = {
        "path": path,
        "parent_folder": parent,
        "name": name or path,
        "ext": extension(event, name),
        "type_id": type_id,
        "type": type_name,
        "size": event.get("size"),
        "modified_time": mtime and _milliseconds(mtime),
        "owner": None if uid is None else {"uid": str(uid)},
        "hashes": [{"algorithm_id": 3, "algorithm": "SHA-256", "value": sha256}] if sha256 else None,
    }
    return present(fields)


def _milliseconds(ts: str) -> int:
    return (datetime.datetime.fromisoformat(ts) - _EPOCH) // datetime.timedelta(milliseconds=1)
