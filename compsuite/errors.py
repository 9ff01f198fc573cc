"""Expected failures. Each message gives the cause and the next step, and is shown without a traceback."""

import errno


class CompSuiteError(Exception):
    """The base class of all expected failures."""

    exit_code = 3


class NotFound(CompSuiteError):
    """What was asked for is not on record, or is not kept. The answer is no."""

    exit_code = 1


class UsageError(CompSuiteError):
    """Bad usage or a bad config. Nothing was written."""

    exit_code = 2


class CannotWork(CompSuiteError):
    """The lock is held, the ledger is unusable, or IO failed."""


class Locked(CannotWork):
    """Another writer has the log folder."""


def describe(error: Exception) -> str:
    """Return the system's message for a failure, without the file name that `str` would add."""
    return (error.strerror if isinstance(error, OSError) else None) or str(error)


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)
