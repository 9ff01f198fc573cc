"""Compressing and pruning old days. They are checked against the ledger first, so no edit is laundered."""
