"""What the loop and a worker say to each other: plain tuples, framed by their length.

A request is `(kind, root, volume, identity, arguments)`. The worker answers with `(tag, payload)`
messages, the last of which has a tag other than PART.
"""

import marshal
from typing import Any

HEADER_BYTES = 4

# Kinds of request.
LIST, LOOK = range(2)

# Tags. REFUSED: the volume cannot be opened, with (errno, text). OTHER: another folder is in its place,
# with (device, inode, is it empty). FAILED comes from the pool, with (text, did the worker hang).
PART, DONE, REFUSED, OTHER, FAILED = range(5)

# What a look is asked to do.
FORCE = 1  # Read the file even if its signature is known.
OVERDUE = 2  # Report it even if it is still changing.
PROBE = 4  # Find out whether it is open for writing. If the kernel will not say, then:
ASSUME_OPEN = 8
ASSUME_OPEN_IF_EMPTY = 16

# What a look found. A result is `(status, value, read, facts, error)`; `read` is (hash, size, error),
# and then the fields of a `Continuity` if the file has recorded sizes.
SEEN = 0  # The value has an entry's fields, or is None if even stat failed.
ABSENT = 1
SAME = 2  # The value is the known signature that it has.
UNSETTLED = 3  # The value is its latest signature, if it has one.
OPEN = 4
LARGE = 5  # The value is its size: more than this job may read.
HIDDEN = 6  # A folder above it cannot be read.
LATER = 7  # The job was cancelled or lost.

# In a listing, the signature of a name whose stat failed.
NO_SIGNATURE = b"?"


def frame(message: Any) -> bytes:
    data = marshal.dumps(message)
    return len(data).to_bytes(HEADER_BYTES, "little") + data
