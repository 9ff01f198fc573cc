"""The writer: one loop that wires the watcher, the classifier and the gate to the ledger."""
