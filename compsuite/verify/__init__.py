"""The independent verifier: written from docs/formats.md alone, so a bug in the writer cannot hide itself.

It imports nothing else of ours. `export` and `report` borrow its readers; the writer borrows nothing.
"""

from compsuite.verify.report import BadRequest, CannotCheck, Criterion, Failure, Report
from compsuite.verify.run import verify

__all__ = ["BadRequest", "CannotCheck", "Criterion", "Failure", "Report", "verify"]
