"""Keeping the files under findings/ in step with the board. They follow the Errors, and never hold one up."""

import errno
import os

from compsuite.errors import describe
from compsuite.findings.page import finding_page
from compsuite.journal.writer import Writer
from compsuite.provenance import ReadResult, read_bytes
from compsuite.records import layout
from compsuite.records.record import new_record, read_record
from compsuite.services import Service
from compsuite.state.findings import Finding

PAUSE_SECONDS = 2.0
MAX_PAUSE_SECONDS = 300.0
FILES_PER_STEP = 8
MAX_FILE_BYTES = 4 << 20


class FindingFiles(Service):
    def __init__(self, writer: Writer) -> None:
        super().__init__(writer)
        self._not_before = 0.0
        self._pause = PAUSE_SECONDS

    def step(self, ready: bool) -> None:
        is_behind = not all(finding.is_written for finding in self.writer.state.findings)
        if is_behind and self.writer.clock() >= self._not_before:
            self.write(FILES_PER_STEP)

    def stop(self) -> None:
        self.write()

    def write(self, most: int | None = None) -> None:
        """Commit what waits, and then the files that are behind. So no file is ever staged twice."""
        writer, board = self.writer, self.writer.state.findings
        if not writer.journal.is_empty and not writer.flush():
            return
        behind = [finding for finding in board if not finding.is_written]
        if not behind or writer.outage:
            return
        staged = [self._stage(finding) for finding in behind[:most]]
        self._pause = PAUSE_SECONDS if all(staged) else min(2 * self._pause, MAX_PAUSE_SECONDS)
        if not all(staged) or len(staged) == len(behind):
            self._not_before = writer.clock() + self._pause
        # The report of an edited file is itself an Error, whose finding needs a file.
        if writer.flush() and most is None and all(staged):
            self.write()

    def look_at(self, finding: Finding) -> tuple[bytes, ReadResult] | None:
        """What is in the file's place, if that is not what was written."""
        name = layout.finding_name(finding.id)
        data, reading = read_bytes(self.writer.folder / name, limit=MAX_FILE_BYTES)
        read = read_record(name, "finding", *reading[:3])
        if reading.errno != errno.ENOENT:
            self.writer.journal.add(read)
        return None if read["sha256"] == finding.written["sha256"] else (data, reading)

    def _stage(self, finding: Finding) -> bool:
        writer, name = self.writer, layout.finding_name(finding.id)
        journal, about = writer.journal, {"finding": finding.id, "revision": finding.revision}
        other = self.look_at(finding) if finding.written else None
        try:
            # The rename comes after the commit, where its failure would hold up all the others.
            if os.path.isdir(writer.folder / name) and not os.path.islink(writer.folder / name):
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
            if other and (digest := other[1].sha256):
                journal.add(journal.stage_file(f"{name}.altered-{digest.hex()}", "altered", [other[0]]))
            journal.add(journal.stage_file(name, "finding", [finding_page(finding)]) | about)
        except OSError as error:
            journal.add(new_record("WRITE", name, "finding") | about | {"error": describe(error)})
            return False
        if other:
            writer.tamper_monitor.report_content(name)
        return True
