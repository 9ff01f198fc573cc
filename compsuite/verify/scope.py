"""Which paths a recorded config has watched: those under its roots that `watch.ignore` leaves."""

import os

from compsuite.verify.gitignore import Pattern
from compsuite.verify.records import dig, strings
from compsuite.verify.roots import is_within


class Scope:
    def __init__(self, config: object) -> None:
        self.roots = [root for root in strings(dig(config, "watch", "roots")) if "\0" not in root]
        self.unusable: list[str] = []
        self._patterns: list[Pattern] = []
        for line in strings(dig(config, "watch", "ignore")):
            try:
                self._patterns.append(Pattern(line))
            except ValueError:
                self.unusable.append(line)

    def has(self, path: str, is_folder: bool) -> bool:
        """As in git, the last pattern that matches decides, and nothing in an ignored folder comes back."""
        root = next((root for root in self.roots if is_within(path, root)), None)
        if root is None:
            return False
        names = path[len(os.path.dirname(root)) :].lstrip("/").split("/")
        ignored: dict[int, bool] = {}
        for pattern in self._patterns:
            for depth in pattern.depths(names):
                if is_folder or depth < len(names) or not pattern.folders_only:
                    ignored[depth] = pattern.ignores
        return not any(ignored.values())
