"""The plain data that all packages share: severities, events, ledger records and log lines.

Nothing here reads or writes a file.
"""
