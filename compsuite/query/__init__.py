"""Questions to a log folder. Nothing here writes to it."""
