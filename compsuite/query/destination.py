"""Where `--output` may not point."""

import os
from collections.abc import Iterable

from compsuite.errors import UsageError
from compsuite.paths.tree import is_within


def check_outside(output: str, logs: str, roots: Iterable[str]) -> None:
    real = os.path.realpath(output)
    for kind, place in [("the log folder", logs), *(("the root", root) for root in roots)]:
        if "\0" not in place and is_within(real, os.path.realpath(place)):
            raise UsageError(f"--output {output} is inside {kind} {place}; choose a place outside it.")
