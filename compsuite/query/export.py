"""A consistent copy of whole days, which verifies as just that period.

Damage is copied as it is: an export must not look better than the folder that it comes from.
"""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

from compsuite.errors import CannotWork, UsageError
from compsuite.provenance.folder import LogFolder
from compsuite.query.roots import check_outside, newest_roots
from compsuite.verify import names
from compsuite.verify.base import read_base
from compsuite.verify.folder import CHUNK_BYTES, GZIP_ERRORS, Digest, Folder, Unusable, describe, pieces
from compsuite.verify.keys import as_pem, fingerprint, signer_of
from compsuite.verify.period import Export, read_export
from compsuite.verify.records import Record, dig, misshapen, parse, wrote_file
from compsuite.verify.report import CannotCheck, Report


def export(logs: str, output: str, since: str | None, until: str | None, roots: list[str]) -> Export:
    """Copies the days that the period touches. `roots` adds to those that the ledger names."""
    try:
        with Folder(logs) as folder:
            pruned, all_days = read_base(folder).day, folder.ledger_days()
            first, last = (since or "0")[:10], (until or "9")[:10]
            days = [day for day in all_days if first <= day <= last and day > pruned]
            if not days:
                raise CannotWork(f"{logs} has no ledger for that period. Check --logs, --since and --until.")
            _check_output(output, logs, roots + newest_roots(LogFolder(logs)))
            with _filled(output):
                return _Copy(folder, output, pruned).run(days, all_days)
    except CannotCheck as error:
        raise CannotWork(str(error)) from None
    except (Unusable, *GZIP_ERRORS) as error:
        raise CannotWork(
            f"a log of that period cannot be read: found {describe(error)}."
            " Run `compsuite verify` to locate it."
        ) from None


def _check_output(output: str, logs: str, roots: list[str]) -> None:
    check_outside(output, logs, roots)
    if os.path.lexists(output) and (not os.path.isdir(output) or os.listdir(output)):
        raise UsageError(f"--output {output} exists and is not an empty folder; choose a new one.")


@contextlib.contextmanager
def _filled(output: str) -> Iterator[None]:
    """Leaves the folder empty if the copy fails, so that half an export is never handed over."""
    os.makedirs(output, 0o750, exist_ok=True)
    try:
        yield
    except BaseException:
        for entry in list(os.scandir(output)):
            (shutil.rmtree if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
        raise


def _is_file_write(record: Record) -> bool:
    if record.get("verb") != "WRITE" or misshapen("WRITE", record):
        return False
    return wrote_file(record) and names.stays_inside(record["target"])


@dataclass
class _Commit:
    end: int = 0
    writes: list[Record] = field(default_factory=list)
    seal: Record = field(default_factory=dict)
    line: bytes = b""


class _Copy:
    def __init__(self, folder: Folder, output: str, pruned_day: str) -> None:
        self._folder, self._output, self._pruned_day = folder, output, pruned_day
        self._first_prev: object = None
        self._last = _Commit()
        self._keys: dict[str, bytes] = {}
        self._appended: dict[str, tuple[int, int]] = {}
        self._wholes: dict[str, Record] = {}
        self._omitted: list[str] = []
        source = read_export(folder, Report(folder.path))
        self._origin = source.escalations_offset if source else 0
        """Where the source's escalations.log starts, if the source is itself an export."""
        self._lacking = source.omitted if source else []

    def run(self, days: list[str], all_days: list[str]) -> Export:
        open_day = all_days[-1]
        days = [day for day in days if self._copy_day(day, is_open=day == open_day)]
        if not self._last.seal:
            raise CannotWork("that period has no finished commit. Check --since and --until.")
        start, end = self._appended.get(names.ESCALATIONS, (0, 0))
        self._copy(names.ESCALATIONS, max(0, start - self._origin), max(0, end - self._origin))
        self._copy_wholes([day for day in all_days if day >= days[-1]])
        keys = {}
        for number, key in enumerate(self._keys.values(), 1):
            name = f"keys/{number:02d}-{fingerprint(key)[:16]}.pub"
            with self._create(name) as file:
                file.write(as_pem(key))
            keys[name] = hashlib.sha256(as_pem(key)).hexdigest()
        description = Export(
            since=f"{days[0]}T00:00:00.000000Z",
            until=self._last.seal["ts"] if days[-1] == open_day else f"{days[-1]}T23:59:59.999999Z",
            days=days,
            first_prev=str(self._first_prev),
            last_hash=hashlib.sha256(self._last.line).hexdigest(),
            escalations_offset=start,
            keys=keys,
            omitted=sorted(self._omitted),
        )
        with self._create(names.EXPORT) as file:
            file.write(description.encode())
        return description

    def _copy_day(self, day: str, *, is_open: bool) -> bool:
        """Copies a day; of the open one, the commits that are complete with all their writes."""
        name, audit = names.ledger_name(day), names.audit_name(day)
        held, end = None, 0
        with self._folder.open_log(name)[1] as source, self._create(name) as copy:
            for commit in self._copy_commits(source, copy):
                if held:
                    end = self._take(held)
                held = commit
            if held and (not is_open or all(map(self._is_done, held.writes))):
                end = self._take(held)
            if is_open:
                copy.truncate(end)
        if is_open and not end:
            os.unlink(os.path.join(self._output, name))
            return False
        self._copy(audit, 0, self._appended.pop(audit, (0, 0))[1] if is_open else None)
        return True

    def _copy_commits(self, source: BinaryIO, copy: BinaryIO) -> Iterator[_Commit]:
        commit = _Commit()
        for line in pieces(source):
            copy.write(line)
            if self._first_prev is None:
                self._first_prev = dig(parse(line), "prev")
            if not line.endswith(b"\n") or not (b'"WRITE"' in line or b'"SEAL"' in line):
                continue
            record = parse(line) or {}
            if record.get("verb") == "SEAL" and not misshapen("SEAL", record):
                commit.end, commit.seal, commit.line = copy.tell(), record, line
                yield commit
                commit = _Commit()
            elif _is_file_write(record):
                commit.writes.append(record)

    def _is_done(self, write: Record) -> bool:
        name = write["target"]
        if write.get("offset") is None:
            return not self._folder.stat(name + names.STAGED)
        if status := self._folder.stat(name):
            return bool(status.st_size >= write["offset"] + write["bytes"])
        return bool(self._folder.stat(f"{name}.gz"))

    def _take(self, commit: _Commit) -> int:
        self._last = commit
        claimed = commit.seal["key"]
        if claimed not in self._keys and (key := signer_of(commit.line, claimed)):
            self._keys[claimed] = key
        for write in commit.writes:
            name, offset = write["target"], write.get("offset")
            if offset is not None:
                self._appended[name] = (self._appended.get(name, (offset,))[0], offset + write["bytes"])
            elif names.day_of(name) and name.endswith(".md"):
                if names.is_retired(name, self._pruned_day) or not self._copy(name):
                    self._omitted.append(name)
            else:
                self._wholes[name] = write
        return commit.end

    def _copy_wholes(self, days: list[str]) -> None:
        """A file that was rewritten after the period has no record in it to be checked against.

        `days` are read after the files, so that they have the record of any rewrite that was met.
        """
        differing = set()
        for name, write in self._wholes.items():
            if name in (names.EXPORT, *self._lacking) or names.tells_of_other_days(name):
                self._omitted.append(name)
            elif self._copy(name):
                with Folder(self._output) as copied:
                    if copied.digest(name) != Digest(write["sha256"], write["bytes"]):
                        differing.add(name)
        for write in self._later_writes(days) if differing else ():
            if (name := write["target"]) in differing:
                os.unlink(os.path.join(self._output, name))
                self._omitted.append(name)
                differing.remove(name)
            if not differing:
                break

    def _later_writes(self, days: list[str]) -> Iterator[Record]:
        for day in days:
            with (
                contextlib.suppress(Unusable, *GZIP_ERRORS),
                self._folder.open_log(names.ledger_name(day))[1] as stream,
            ):
                stream.seek(self._last.end if day == days[0] else 0)
                records = (parse(line) or {} for line in pieces(stream) if b'"WRITE"' in line)
                yield from filter(_is_file_write, records)

    def _copy(self, name: str, start: int = 0, end: int | None = None) -> bool:
        try:
            source = self._folder.open_log(name)[1]
        except Unusable:
            return False
        with source, self._create(name) as copy:
            source.seek(start)
            while chunk := source.read(
                CHUNK_BYTES if end is None else max(0, min(CHUNK_BYTES, end - start - copy.tell()))
            ):
                copy.write(chunk)
        return True

    def _create(self, name: str) -> BinaryIO:
        path = os.path.join(self._output, name)
        os.makedirs(os.path.dirname(path), 0o750, exist_ok=True)
        return open(path, "wb", opener=lambda path, flags: os.open(path, flags | os.O_NOFOLLOW, 0o640))
