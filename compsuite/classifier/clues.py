"""Clues: short texts that a path must hold for a pattern to match it, all looked for in one search."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

from compsuite.paths.patterns import fixed_parts

MAX_CLUE_CHARACTERS = 48


class Clues:
    def __init__(self, lines: set[str], roots: Sequence[str]) -> None:
        parts = {line: {part[-MAX_CLUE_CHARACTERS:] for part in fixed_parts(line)} for line in lines}
        shared = Counter(part for some in parts.values() for part in some)

        def commonness(part: str) -> tuple[bool, int, int]:
            return any(part in f"{root}/" for root in roots), shared[part], -len(part)

        self.of_pattern = {line: min(some, key=commonness) for line, some in parts.items()}
        """The text that the fewest other patterns share; empty for a pattern that has none."""
        clues = set(self.of_pattern.values()) - {""}
        self._search = re.compile(f"(?=({_tree(sorted(clues))}))" if clues else "(?!)").findall
        # The search gives only the longest clue that starts at each place.
        self._starts = {clue: clues.intersection(itertools.accumulate(clue)) for clue in clues}

    def found_in(self, path: str) -> list[str]:
        return [clue for longest in self._search(path) for clue in self._starts[longest]]


def _tree(texts: list[str]) -> str:
    """A regex for any of the sorted texts, with their common starts shared: `re` would try each in turn."""
    branches = [
        re.escape(first) + _tree([text[1:] for text in group])
        for first, group in itertools.groupby(filter(None, texts), key=lambda text: text[0])
    ]
    return f"(?:{'|'.join(branches)}){'?' if '' in texts else ''}" if branches else ""
