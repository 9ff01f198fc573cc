"""Where the page may go, and writing it whole or not at all."""

import os
import tempfile
from collections.abc import Iterable

from compsuite.errors import CannotWork, UsageError, describe
from compsuite.query.destination import check_outside

FILE_MODE = 0o640


def check_output(output: str, logs: str, roots: Iterable[str], inputs: Iterable[str]) -> str:
    """Returns the path with its links resolved."""
    check_outside(output, logs, roots)
    real = os.path.realpath(output)
    if real in map(os.path.realpath, inputs):
        raise UsageError(f"--output {output} is the config, a key or an anchor; choose another file.")
    if output.endswith("/") or (os.path.exists(output or ".") and not os.path.isfile(real)):
        raise UsageError(f"--output {output} is not a regular file; name one, such as report.html.")
    if not os.path.isdir(os.path.dirname(real)):
        raise UsageError(f"--output {output} is in a folder that does not exist; create it first.")
    return real


def write_whole(path: str, page: bytes) -> None:
    """An earlier file of that name stays until the new one is complete."""
    try:
        with tempfile.TemporaryDirectory(prefix=".compsuite-", dir=os.path.dirname(path)) as scratch:
            staged = os.path.join(scratch, "page")
            with open(os.open(staged, os.O_WRONLY | os.O_CREAT, FILE_MODE), "wb") as file:
                file.write(page)
                file.flush()
                os.fsync(file.fileno())
            os.replace(staged, path)
    except OSError as error:
        raise CannotWork(f"{path}: {describe(error)}. Check its folder's permissions and disk.") from None
