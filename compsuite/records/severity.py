"""The three severities."""

from enum import StrEnum


class Severity(StrEnum):
    """Compare by `rank`: as strings the members sort in another order. Lookup ignores letter case."""

    NORMAL = "Normal"
    WARNING = "Warning"
    ERROR = "Error"

    @property
    def rank(self) -> int:
        return _RANKS[self]

    @classmethod
    def _missing_(cls, value: object) -> "Severity | None":
        return cls.__members__.get(str(value).strip().upper())


_RANKS = {severity: rank for rank, severity in enumerate(Severity)}
