"""The independent verifier: written from docs/formats.md alone, so a bug in the writer cannot hide itself."""

from compsuite.verify.report import BadRequest, CannotCheck, Criterion, Failure, Report
from compsuite.verify.run import verify

__all__ = ["BadRequest", "CannotCheck", "Criterion", "Failure", "Report", "verify"]
