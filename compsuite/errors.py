"""Expected failures. Each message gives the cause and the next step, and is shown without a traceback."""


class CompSuiteError(Exception):
    exit_code = 3


class UsageError(CompSuiteError):
    """Bad usage or a bad config. Nothing was written."""

    exit_code = 2


class CannotWork(CompSuiteError):
    """The lock is held, the ledger is unusable, or IO failed."""


class Locked(CannotWork):
    """Another writer has the log folder."""


def describe(error: Exception) -> str:
    """The system's words for a failure, without the file name that `str` would add."""
    return (error.strerror if isinstance(error, OSError) else None) or str(error)
