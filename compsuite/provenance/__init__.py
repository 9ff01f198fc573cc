"""All file IO, and the signed ledger that records it.

A writing command reads and writes through `read_file` and `write_file`, except for the ledger's own lines and
the other exemptions in AGENTS.md. Each returns the hash that its caller hands to the ledger. `ledger.py`
appends commits, and `reader.py` reads them back. Workers import this package, so it loads nothing heavy.
"""

from compsuite.provenance.reading import ReadResult, read_bytes, read_file
from compsuite.provenance.writing import WriteResult, write_file

__all__ = ["ReadResult", "WriteResult", "read_bytes", "read_file", "write_file"]
