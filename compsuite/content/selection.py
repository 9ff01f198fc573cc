"""Which paths `[content]` selects."""

from collections.abc import Sequence

from compsuite.config.model import Content
from compsuite.paths.patterns import Patterns, exact_name
from compsuite.sensitive import has_sensitive_name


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

    def __bool__(self) -> bool:
        return bool(self._paths)

    def selects(self, path: str) -> bool:
        """Whether the versions of a regular file at this path are kept, as far as its name decides that."""
        if not self._paths.match(path, False) or self._except_paths.match(path, False):
            return False
        return not self.is_sensitive(path)

    def is_sensitive(self, path: str) -> bool:
        """Whether it is named like a private key or a shadow file, and no pattern names it exactly."""
        return has_sensitive_name(path.rpartition("/")[2]) and not self.names_exactly(path)

    def names_exactly(self, path: str) -> bool:
        """Whether a pattern that matches the path spells out the file's own name."""
        patterns = self._by_exact_name.get(path.rpartition("/")[2])
        return patterns is not None and patterns.match(path, False)
