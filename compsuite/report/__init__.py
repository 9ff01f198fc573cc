"""The `report` command's HTML page for an auditor. Nothing here writes to the log folder."""
