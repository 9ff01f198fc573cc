"""The three severities of an event."""

from enum import StrEnum


class Severity(StrEnum):
    """How serious an event is. `Severity("error")` finds a member whatever the letter case.

    Compare severities by `rank`, since as strings they sort in another order.
    """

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
