"""All that is remembered. It changes only by applying ledger records, live and in replay alike."""
