"""The output folder of `compsuite export`: where it may be, and that a failure leaves it empty.

What goes into the folder is decided by `compsuite.verify.export_days`.
"""

import contextlib

from compsuite.errors import CannotWork
from compsuite.outputs import empty_folder
from compsuite.query.roots import check_outside
from compsuite.verify import CannotCheck, ExportDescription, export_days


def export(
    logs: str, output: str, since: str | None, until: str | None, roots: list[str]
) -> ExportDescription:
    """Copy the days that a period touches into `output`.

    That must be a new or empty folder, outside the log folder, `roots` and the roots that the ledger names.
    """

    def prepare_output(recorded_roots: list[str]) -> contextlib.AbstractContextManager[str]:
        check_outside(output, logs, roots + recorded_roots)
        return empty_folder(output)

    try:
        return export_days(logs, since, until, prepare_output)
    except CannotCheck as error:
        raise CannotWork(str(error)) from None
