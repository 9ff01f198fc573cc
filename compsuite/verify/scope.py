"""Which paths a recorded config has watched: those under its roots that `watch.ignore` leaves."""

import os
import re

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from compsuite.verify.records import dig, strings
from compsuite.verify.roots import is_within

# pathspec also matches a path through its parents, and takes no newline for a character. Git does neither.
# So both pattern and path get this mark, which no name holds, at their end.
_END = "\0"


class Scope:
    def __init__(self, config: object) -> None:
        self.roots = [root for root in strings(dig(config, "watch", "roots")) if _END not in root]
        self.unusable: list[str] = []
        self._patterns: list[tuple[re.Pattern[str], bool, bool]] = []
        for line in reversed(strings(dig(config, "watch", "ignore"))):
            try:
                self._add(line)
            except (ValueError, re.error):
                self.unusable.append(line)

    def _add(self, line: str) -> None:
        text = line if line.endswith("\\ ") else line.rstrip()
        body = text.rstrip("/")
        if body.removeprefix("!").rpartition("/")[2] == "**":
            body += "/*"
        regex, ignores = GitIgnoreSpecPattern.pattern_to_regex(body + _END)
        if regex is not None:
            self._patterns.append((re.compile(regex, re.DOTALL), bool(ignores), text.endswith("/")))

    def has(self, path: str, is_folder: bool) -> bool:
        """As in git, the last pattern that matches decides, and nothing in an ignored folder comes back."""
        root = next((root for root in self.roots if is_within(path, root)), None)
        if root is None:
            return False
        name = path[len(os.path.dirname(root)) :].lstrip("/")
        while name and self._patterns:
            matches = (
                ignores
                for regex, ignores, folders_only in self._patterns
                if (is_folder or not folders_only) and regex.search(name + _END)
            )
            if next(matches, False):
                return False
            name, is_folder = name.rpartition("/")[0], True
        return True
