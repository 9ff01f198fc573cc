"""One run's hold on the log folder: its start, every commit, and its stop."""

import errno
import os
import socket
import time

from compsuite import __version__
from compsuite.classifier.classifier import Classifier
from compsuite.config.changes import config_event
from compsuite.config.model import Config
from compsuite.control.address import is_listening
from compsuite.daemon.console import Console
from compsuite.errors import CannotWork, describe
from compsuite.journal.checkpoint import CheckpointScheduler
from compsuite.journal.commit import Journal
from compsuite.journal.ledger_damage import LedgerInspector
from compsuite.journal.outage import RETRY_SECONDS, WriteOutage
from compsuite.journal.post_commit import PostCommitWrites
from compsuite.journal.recorder import Recorder
from compsuite.journal.recovery import recover
from compsuite.journal.reflections import ReflectionScheduler
from compsuite.journal.tamper import TamperMonitor
from compsuite.journal.time_events import TimeMonitor
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.keys import load_keys
from compsuite.provenance.ledger import Ledger
from compsuite.records.record import FORMAT, Record, new_record
from compsuite.records.text import as_text
from compsuite.records.times import now
from compsuite.state.load import load_state
from compsuite.state.state import REJECTED
from compsuite.timers import Clock

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
# A stop waits this long for the replay, so that a short start still ends as a recorded run.
REPLAY_GRACE_SECONDS = 1.0


class _Stopped(CannotWork):
    """A daemon that ends because it was told to has not failed."""

    exit_code = 0


def _claim(folder: LogFolder, console: Console, may_wait: bool) -> None:
    """Take the lock. A daemon waits while the disk has no room for the folders or the lock file."""
    has_warned = False
    while True:
        try:
            return folder.claim()
        except OSError as error:
            if not may_wait or error.errno not in _NO_ROOM:
                raise
            cause = f"{as_text(folder.path)}: {describe(error)}"
        if console.signals.stop:
            raise _Stopped(f"{cause}. Nothing was written.")
        if not has_warned:
            console.warn(f"{cause}. Make room, and the daemon starts by itself.")
            has_warned = True
        console.manager.pulse(lambda: "Not recording: the log folder's disk is full")
        time.sleep(RETRY_SECONDS)


class Writer:
    def __init__(
        self,
        folder: LogFolder,
        file: str,
        config: Config,
        reads: list[Record],
        console: Console,
        clock: Clock,
        command: str,
    ) -> None:
        """Take the lock, which the caller releases, and rebuild the state. `reads` has the config's READ."""
        self._keys = keys = load_keys(config.seal, reads)
        _claim(folder, console, may_wait=command == "run")
        # A lock file can be deleted, but its writer still answers.
        if folder.lock.has_file and is_listening(folder.path):
            raise folder.locked()

        def pulse() -> None:
            console.manager.pulse(lambda: "Replaying the ledger")
            if console.signals.stop and clock() > REPLAY_GRACE_SECONDS:
                raise (_Stopped if command == "run" else CannotWork)(
                    "stopped while the ledger was being replayed. Nothing was written."
                )

        self._history = load_state(folder, keys.trusted, reads, pulse)
        self._fatal: CannotWork | None = None
        self.file, self._reads = file, reads
        self.config = config
        self.command = command
        self.console = console
        self.clock = clock
        self.folder = folder
        self.state = state = self._history.state
        self.post_commit = post_commit = PostCommitWrites(folder)
        self.journal = journal = Journal(folder, Ledger(folder, keys, state.position), state, post_commit)
        self._classifier = Classifier(config, state, clock)
        self.recorder = recorder = Recorder(self._classifier, journal, console)
        self.outage = WriteOutage(folder.path, recorder, clock)
        journal.listeners.append(self.outage.committed)
        self.time = TimeMonitor(folder.path, state, recorder, clock)
        self.inspector = LedgerInspector(folder, keys.trusted, state, journal, post_commit, recorder)
        self.tamper_monitor = TamperMonitor(folder, state, journal, recorder, self.inspector, clock)
        self._reflector = ReflectionScheduler(folder, state, journal, config.reflection)
        self._checkpoints = CheckpointScheduler(folder, state, journal, post_commit, clock)

    def start(self) -> None:
        """Add the run's first records. `flush` commits them."""
        before, config = self.state.config, self.config.effective()
        host = as_text(socket.gethostname())
        about = {
            "format": FORMAT,
            "version": __version__,
            "host": host,
            "pid": os.getpid(),
            "command": self.command,
        }
        reads = self.with_keyed_hashes(self._reads)
        for record in (new_record("RUN", None, "start") | about | {"config": config}, *reads):
            self.journal.add_ahead(record)
        recover(self._history, self.inspector, now())
        self.time.start(self.command)
        if event := config_event(before, config):
            self.recorder.system_event(event[0], self.file, event[1], "startup")
        if hidden := self.state.misread_as_watched():
            reason = (
                f"an earlier version misread a pattern of watch.ignore, and recorded {len(hidden)} paths that"
                f" are ignored from now on, such as {as_text(hidden[0]):.500}"
            )
            self.recorder.system_event(
                "coverage-reduced", self.file, reason, "startup", state={"forget": "ignored"}
            )

    def with_keyed_hashes(self, reads: list[Record]) -> list[Record]:
        """The READ records, with a keyed hash for each secret and each config marked as `keyed`.

        Auditors get the ledger, and a plain hash would let them test guesses of a password.
        """
        return [
            read | {"sha256": self._keys.keyed_hash(bytes.fromhex(read["sha256"])), "keyed": True}
            if (read["detail"] == "secret" or read.get("keyed")) and read["sha256"]
            else read
            for read in reads
        ]

    def reload(self, config: Config) -> None:
        event = config_event(self.state.config, config.effective())
        self.config, self._reflector.cadence = config, config.reflection
        self._classifier.configure(config)
        self.journal.add(new_record("RUN", None, "reload") | {"config": config.effective()})
        if event:
            self.recorder.system_event(event[0], self.file, event[1], "scan")

    def flush(self) -> bool:
        """Commit all that waits or is due, and say whether that worked. If not, it is kept for later."""
        # A handler's failure goes to its caller, but a failed sync or a lost lock must also end the run.
        if self._fatal:
            raise self._fatal
        try:
            self._commit_all()
        except CannotWork as error:
            self._fatal = error
            raise
        except OSError as error:
            # Only a full disk is worth waiting for at a start: the rest is a mistake in the set-up.
            if not self.journal.has_started and error.errno not in _NO_ROOM:
                raise
            self.outage.failed(error)
            # The loop does not time its steps meanwhile, and a long wait must not look like a suspension.
            self.time.step()
        return not self.outage

    def flush_or_fail(self) -> None:
        if not self.flush():
            raise CannotWork(
                f"{self.outage.cause}. Make the log folder writable and start again; what has changed in the"
                " roots is recorded then."
            )

    def checkpoint_if_due(self, idle: bool, ready: bool) -> None:
        if self.journal.is_empty and self._checkpoints.is_due(idle, ready):
            self._checkpoints.write()
            self.flush()

    def stop(self) -> None:
        self.flush_or_fail()
        self._reflector.is_wanted = True
        self.flush_or_fail()
        if self._checkpoints.is_due_at_stop():
            self._checkpoints.write()
            self.flush_or_fail()
        self.post_commit.sync()
        self.journal.add(new_record("RUN", None, "stop"))
        self.flush_or_fail()
        self.post_commit.sync()

    def _report_rejections(self) -> None:
        source = "scan" if self.journal.has_started else "startup"
        for key, what in list(self.state.rejections.items()):
            reason = f"{what}. It could not be applied, and the rest of the ledger is unaffected"
            self.recorder.system_event(REJECTED, self.folder.path, reason, source, state={"record": key})

    def _commit_all(self) -> None:
        journal = self.journal
        self.post_commit.finish()
        while not (journal.has_started and self.state.activity.stopped):
            ts = now()
            self.tamper_monitor.check(ts)
            self._report_rejections()
            if journal.has_started:
                self._reflector.lead_next_commit(ts)
            if journal.is_empty:
                return
            self.outage.before_commit()
            journal.commit(ts)
