"""What a query says beside its answer."""

from collections.abc import Callable

from compsuite.errors import CannotWork

MAX_TOLD_PER_FILE = 10


class Notices:
    """Damage does not end a query: one bad line must not hide the good ones. It does fail it afterwards."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self.tell = tell
        self._damage: dict[str, list[str]] = {}

    @classmethod
    def unheard(cls) -> "Notices":
        """For a look ahead at lines that are read again, or that the answer does not rest on."""
        return cls(lambda message: None)

    def damage(self, file: str, line: int, problem: str) -> None:
        message = f"{file}:{line}: {problem}"
        told = self._damage.setdefault(file, [])
        if message not in told and len(told) <= MAX_TOLD_PER_FILE:
            told.append(message)
            self.tell(message if len(told) <= MAX_TOLD_PER_FILE else f"{file}: further damage is not listed")

    def fail_if_damaged(self) -> None:
        if self._damage:
            raise CannotWork(
                "The answer may be incomplete, as the log folder is damaged. Run `compsuite verify` on it."
            )
