"""Trying rules out without recording anything: `explain` and `scan --dry-run`."""
