"""The hidden settings: what `Config.effective` does not show, and the content of the sinks' files."""

import hashlib
from typing import Any

from compsuite.config.model import Config
from compsuite.config.sinks import SinkFiles
from compsuite.records.text import dumps


def by_name(section: dict[str, Any] | list[dict[str, Any]]) -> dict[str, Any]:
    """A section as a dict. Rules and sinks are keyed by their names."""
    return {item["name"]: item for item in section} if isinstance(section, list) else section


def flattened(config: dict[str, Any]) -> dict[str, Any]:
    """A config's values by the names of their settings, such as `seal.publish` and `sinks.pager.url`."""
    settings: dict[str, Any] = {}
    for section, value in config.items():
        if section == "roots":  # Nothing of a root is hidden, and it need not have a name.
            continue
        tables = (
            {f"{section}.{it['name']}": it for it in value} if isinstance(value, list) else {section: value}
        )
        settings |= {
            f"{prefix}.{key}": each for prefix, table in tables.items() for key, each in table.items()
        }
    return settings


def hidden_digests(config: Config, files: dict[str, SinkFiles]) -> dict[str, str]:
    """The SHA-256 of each hidden setting, by its name. A secret could be guessed from it, so never show it.

    `files` has the content of the sinks' files, by sink name.
    """
    shown, whole = flattened(config.effective()), flattened(config.model_dump(mode="json", exclude_none=True))
    values = {name: dumps(value) for name, value in whole.items() if value != shown[name]}
    values |= {f"sinks.{sink}.{key}": data for sink, own in files.items() for key, data in own.items()}
    return {name: hashlib.sha256(value).hexdigest() for name, value in values.items()}
