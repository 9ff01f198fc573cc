"""The HTML pages of `report`, for an auditor, and of `fleet`. Nothing here writes to the log folder."""
