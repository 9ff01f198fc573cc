"""What the loop and a worker say to each other: plain tuples, framed by their length.

A request is `(kind, volume, arguments)`, where `volume` is `(root, path, token, sample)`: the folder that
the job lies in, the token that it must still have, and recorded names to look for if it has another. The
worker answers with `(tag, payload)` messages, the last of which has a tag other than PART.
"""

import marshal
from typing import Any

HEADER_BYTES = 4

# Kinds of request. CHECK has a list of volumes, and answers with the paths of those that lost their token.
LIST, LOOK, CHECK = range(3)

# Tags. STARTED is a new worker's first word, with its pid. REFUSED: the volume cannot be opened, with
# (errno, text). OTHER: it has another token, with the fields of a `Found`. FAILED comes from the pool, with
# (text, did the worker hang).
STARTED, PART, DONE, REFUSED, OTHER, FAILED = range(6)

# What a look is asked to do.
FORCE = 1  # Read the file even if its signature is known.
OVERDUE = 2  # Report it even if it is still changing.
PROBE = 4  # Find out whether it is open for writing. If the kernel will not say, then:
ASSUME_OPEN = 8
ASSUME_OPEN_IF_EMPTY = 16
ASSUME_OPEN_IF_FRESH = 32
PEEK = 64  # Read only its start.
LAST_TRY = 128  # Report a failure even if it may pass.
HINTED = 256  # Only a hint gave its name, which a folder that ignores letter case may spell otherwise.
LEFT = 512  # It was seen to leave its name. If it seems to be there, only a listing proves it.
MOUNTED = 1024  # Another file is mounted on it.

# What a look found. A result is `(status, value, read, facts, error)`; `read` is (hash, size, error),
# and then the fields of a `Continuity` if the file has recorded sizes.
SEEN = 0  # The value has an entry's fields, or is None if even stat failed.
ABSENT = 1
SAME = 2  # The value is the known signature that it has.
UNSETTLED = 3  # The value is its latest signature, if it has one.
OPEN = 4  # If that is a mere guess, by ASSUME_OPEN_IF_FRESH, it was read, and the value is as for SEEN.
LARGE = 5  # The value is its size: more than this job may read.
HIDDEN = 6  # A folder above it cannot be read.
LATER = 7  # The job was cancelled or lost.
RETRY = 8  # It failed in a way that may pass. The value is the errno.

# Of inotify(7). Only a file that is guessed to be open is watched for these.
IN_CLOSE_NOWRITE, IN_OPEN = 0x10, 0x20

# In a listing, the signature of a name whose stat failed.
NO_SIGNATURE = b"?"


def frame(message: Any) -> bytes:
    data = marshal.dumps(message)
    return len(data).to_bytes(HEADER_BYTES, "little") + data
