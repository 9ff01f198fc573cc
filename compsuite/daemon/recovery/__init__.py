"""From the log folder as it is found to one that can be written again. docs/guarantees.md has the table."""
