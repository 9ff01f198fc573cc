"""The hashes that the ledger records of the config's secrets. It never holds the secrets themselves."""

from dataclasses import dataclass

from compsuite.records import layout
from compsuite.records.fields import Record


@dataclass
class RecordedSecrets:
    """The hashes of the hidden settings, and of the file that holds them."""

    hashes: dict[str, str] | None = None
    """The keyed hash of each hidden setting, by name. None if version 0.1.0 recorded the config."""
    sha256: str | None = None
    """The hash that the secrets file should have. None if no such file describes the config in force."""
    size: int = 0

    def apply_write(self, record: Record) -> None:
        if record["target"] == layout.SECRETS:
            self.sha256, self.size = (None, 0) if "error" in record else (record["sha256"], record["bytes"])
