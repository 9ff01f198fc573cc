"""Which paths `[content]` selects."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from compsuite.config.model import Content
from compsuite.paths.patterns import Patterns, exact_name
from compsuite.sensitive import has_sensitive_name

MAX_CACHED_PATHS = 8192


class Selection:
    """The patterns of `[content]`, compiled. It is false if they can select nothing."""

    def __init__(self, settings: Content, roots: Sequence[str]) -> None:
        self._paths = Patterns(settings.paths, roots)
        self._except_paths = Patterns(settings.except_paths, roots)
        lines: dict[str, list[str]] = {}
        for line in settings.paths:
            if name := exact_name(line):
                lines.setdefault(name, []).append(line)
        self._by_exact_name = {name: Patterns(some, roots) for name, some in lines.items()}
        self.selects = lru_cache(MAX_CACHED_PATHS)(self._selects)
        """Whether the versions of a regular file at this path are kept, as far as its name decides that."""

    def __bool__(self) -> bool:
        return bool(self._paths)

    def is_sensitive(self, path: str) -> bool:
        """Whether it is named like a private key or a shadow file, and no pattern names it exactly."""
        return has_sensitive_name(path.rpartition("/")[2]) and not self._names_exactly(path)

    def named_exactly(self, paths: Iterable[str]) -> set[str]:
        """Those of the paths that match a pattern which spells out the file's own name."""
        return set(filter(self._names_exactly, paths)) if self._by_exact_name else set()

    def _selects(self, path: str) -> bool:
        if not self._paths.match(path, False) or self._except_paths.match(path, False):
            return False
        return not self.is_sensitive(path)

    def _names_exactly(self, path: str) -> bool:
        patterns = self._by_exact_name.get(path.rpartition("/")[2])
        return patterns is not None and patterns.match(path, False)
