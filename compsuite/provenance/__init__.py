"""All file IO, and the signed ledger that records it.

`read_file` and `write_file` are the only ways to a file's bytes. Each returns the hash that its caller hands
to the ledger. `ledger.py` appends commits, and `reader.py` reads them back. Worker processes import this
package, so this module loads nothing heavy.
"""

from compsuite.provenance.reading import ReadResult, read_bytes, read_file
from compsuite.provenance.writing import WriteResult, write_file

__all__ = ["ReadResult", "WriteResult", "read_bytes", "read_file", "write_file"]
