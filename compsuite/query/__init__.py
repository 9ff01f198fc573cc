"""The commands that ask a log folder a question: `log`, `history`, `manifest`, `status` and `export`.

Nothing here writes to the log folder.
"""
