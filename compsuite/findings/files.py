"""The service that keeps the files under findings/ up to date.

A file is written after the commit of its Errors, so a failure to write it never delays an Error.
"""

import errno
import os

from compsuite.errors import describe
from compsuite.findings.page import finding_page
from compsuite.provenance import ReadResult, read_bytes
from compsuite.records import layout
from compsuite.records.fields import Record
from compsuite.records.record import new_record, read_record
from compsuite.services import Service, ServiceContext
from compsuite.state.findings import Finding
from compsuite.timers import Backoff

PAUSE_SECONDS = 2.0
MAX_PAUSE_SECONDS = 300.0
FILES_PER_STEP = 8
MAX_FILE_BYTES = 4 << 20


class FindingFiles(Service):
    """Writes the file of each finding that has changed, a few in each step and with pauses in between."""

    def __init__(self, context: ServiceContext) -> None:
        super().__init__(context)
        self._backoff = Backoff(context.clock, PAUSE_SECONDS, MAX_PAUSE_SECONDS)

    def step(self, ready: bool) -> None:
        if self._backoff.is_due and (outdated := self._outdated()):
            self._stage_files(outdated, FILES_PER_STEP)

    async def stop(self) -> None:
        await self.write_all()

    async def write_all(self) -> None:
        """Bring every file up to date, and wait until that is committed."""
        await self.context.wait_for_commit()
        # This may take several rounds: an edited file raises an Error, whose finding needs a file too.
        while outdated := self._outdated():
            has_succeeded = self._stage_files(outdated, len(outdated))
            await self.context.wait_for_commit()
            if not has_succeeded:
                return

    def read_if_altered(self, finding: Finding) -> tuple[bytes, ReadResult] | None:
        """Read a finding's file. Return what is there, or None if it is still as it was written."""
        name = layout.finding_name(finding.id)
        data, reading = read_bytes(self.context.folder / name, limit=MAX_FILE_BYTES)
        read = read_record(name, "finding", *reading[:3])
        if reading.errno != errno.ENOENT:
            self.context.record(read)
        return None if read["sha256"] == finding.last_write["sha256"] else (data, reading)

    def _outdated(self) -> list[Finding]:
        return [finding for finding in self.context.state.findings if not finding.is_written]

    def _stage_files(self, outdated: list[Finding], limit: int) -> bool:
        """Stage the files of the first findings, and return whether all of that worked.

        Call it only when all records are committed, so that no file is ever staged twice.
        """
        outcomes = [self._stage(finding) for finding in outdated[:limit]]
        has_succeeded = all(outcomes)
        if not has_succeeded:
            self._backoff.failed(PAUSE_SECONDS)
        elif len(outdated) <= limit:
            self._backoff.pause()
        return has_succeeded

    def _stage(self, finding: Finding) -> bool:
        """Stage one finding's file, and return whether that worked. An edited file is first copied as
        evidence."""
        context, name = self.context, layout.finding_name(finding.id)
        about: Record = {"finding": finding.id, "revision": finding.revision}
        altered = self.read_if_altered(finding) if finding.last_write else None
        try:
            # A folder in the way would make the rename after the commit fail, and block all later writes.
            if os.path.isdir(context.folder / name) and not os.path.islink(context.folder / name):
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
            if altered and (digest := altered[1].sha256):
                context.record(context.stage_file(f"{name}.altered-{digest.hex()}", "altered", [altered[0]]))
            context.record(context.stage_file(name, "finding", [finding_page(finding)]) | about)
        except OSError as error:
            context.record(new_record("WRITE", name, "finding") | about | {"error": describe(error)})
            return False
        if altered:
            context.report_altered(name)
        return True
