"""All file IO, and the signed ledger that records it.

`read_file` and `write_file` are the only ways to a file's bytes. Each returns the hash that its caller
hands to the ledger. Workers import this package, so it loads nothing heavy.
"""

from compsuite.provenance.reading import ReadResult, read_bytes, read_file
from compsuite.provenance.writing import WriteResult, write_file

__all__ = ["ReadResult", "WriteResult", "read_bytes", "read_file", "write_file"]
