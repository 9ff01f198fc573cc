"""The output folder of `compsuite export`: where it may be, and that a failure leaves it empty.

What goes into the folder is decided by `compsuite.verify.export_days`.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator

from compsuite.errors import CannotWork, UsageError
from compsuite.query.roots import check_outside
from compsuite.verify import CannotCheck, ExportDescription, export_days


def export(
    logs: str, output: str, since: str | None, until: str | None, roots: list[str]
) -> ExportDescription:
    """Copy the days that a period touches into `output`.

    That must be a new or empty folder, outside the log folder, `roots` and the roots that the ledger names.
    """
    try:
        return export_days(logs, since, until, lambda recorded: _empty_folder(output, logs, roots + recorded))
    except CannotCheck as error:
        raise CannotWork(str(error)) from None


@contextlib.contextmanager
def _empty_folder(output: str, logs: str, roots: list[str]) -> Iterator[str]:
    """Check and create the output folder. Empty it again on an error, so half an export is never left."""
    check_outside(output, logs, roots)
    if os.path.lexists(output) and (not os.path.isdir(output) or os.listdir(output)):
        raise UsageError(f"--output {output} exists and is not an empty folder; choose a new one.")
    os.makedirs(output, 0o750, exist_ok=True)
    try:
        yield output
    except BaseException:
        for entry in list(os.scandir(output)):
            (shutil.rmtree if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
        raise
