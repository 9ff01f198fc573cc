"""The RETAIN records about `content/`. One record stands for many versions, so that a burst adds few."""

from collections.abc import Iterator, Sequence

from compsuite.records import layout
from compsuite.records.fields import Record
from compsuite.records.record import new_record

# With this many, a record stays well below the limit on a line.
ITEMS_PER_RECORD = 4000


def keep_records(sizes: dict[str, int]) -> Iterator[Record]:
    """Make the records which say that these versions are kept and current."""
    for versions in batches(list(sizes)):
        yield _record("keep") | {"versions": versions, "sizes": [sizes[it] for it in versions]}


def retire_records(versions: Sequence[str], at: int) -> Iterator[Record]:
    """Make the records which say that no selected file has had these versions since the Unix time `at`."""
    return (_record("retire") | {"versions": some, "at": at} for some in batches(versions))


def evict_records(versions: Sequence[str], cause: str) -> Iterator[Record]:
    """Make the records which say that the files of these versions are gone."""
    return (_record("evict") | {"versions": some, "cause": cause} for some in batches(versions))


def reported_records(added: Sequence[str], removed: Sequence[str]) -> Iterator[Record]:
    """Make the records of what `content-not-kept` was raised for, and what it may be raised for again."""
    yield from (_record("reported") | {"added": some, "removed": []} for some in batches(added))
    yield from (_record("reported") | {"added": [], "removed": some} for some in batches(removed))


def batches(items: Sequence[str]) -> Iterator[list[str]]:
    return (list(items[at : at + ITEMS_PER_RECORD]) for at in range(0, len(items), ITEMS_PER_RECORD))


def _record(detail: str) -> Record:
    return new_record("RETAIN", layout.CONTENT_FOLDER, detail)
