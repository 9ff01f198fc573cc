"""The page that an auditor is handed. Read only."""
