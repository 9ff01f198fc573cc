"""The request `accept-root`: a person says that what is now at a lost root is the real thing."""

import contextlib
from collections.abc import Callable, Iterator

from compsuite.control.callers import Caller
from compsuite.control.requests import AcceptRoot
from compsuite.errors import CannotWork, UsageError
from compsuite.jobs import SubprocessJob
from compsuite.journal.writer import Writer
from compsuite.paths.tree import nearest
from compsuite.records.record import new_record
from compsuite.records.text import as_text
from compsuite.services import Handler, Reply, Service
from compsuite.watcher.volumes import Volumes
from compsuite.watcher.watcher import Watcher
from compsuite.watcher.worker.volume import Found, describe_volume

MAX_REASON_CHARACTERS = 1000
LOOK_SECONDS = 20


class AcceptRootService(Service):
    def __init__(self, writer: Writer, watcher: Callable[[], Watcher | None]) -> None:
        """`watcher` gives None in a run that watches nothing. The next start records the differences then."""
        super().__init__(writer)
        self._watcher = watcher

    def handlers(self) -> dict[str, Handler]:
        return {"accept-root": lambda caller, request: self._accept(caller, request).__next__}

    def _accept(self, caller: Caller, request: AcceptRoot) -> Iterator[Reply | None]:
        """The folder is identified now, so that the acceptance covers nothing that takes its place later."""
        writer, reason = self.writer, request.reason.strip()
        if not 0 < len(reason) <= MAX_REASON_CHARACTERS:
            raise UsageError(f"--reason must say why, in at most {MAX_REASON_CHARACTERS} characters.")
        root, volume = self._lost_volume(request.path)
        job, deadline = SubprocessJob(describe_volume, root, volume), writer.clock() + LOOK_SECONDS
        try:
            while not job.is_done and writer.clock() < deadline:
                yield None
            problem = job.error if job.is_done else f"no answer within {LOOK_SECONDS} seconds"
        finally:
            job.kill()
        if problem:
            raise CannotWork(f"{volume} cannot be listed: {problem}. Put that right, and it is restored.")
        self._record(caller, self._lost_volume(request.path), job.result, reason)
        yield {"path": as_text(volume), "is_watched": self._watcher() is not None}

    def _lost_volume(self, path: str) -> tuple[str, str]:
        """The root and the volume that a path names. Raises UsageError unless that volume is lost."""
        coverage, roots = self.writer.state.coverage, self.writer.config.watch.roots
        if path not in coverage.lost:
            lost = f"These are: {', '.join(coverage.lost):.2000}" if coverage.lost else "No root is."
            raise UsageError(f"{path} is not lost, so there is nothing to accept. {lost}")
        volume = next(it for it in (*roots, *coverage.volume_paths()) if as_text(it) == path)
        root = nearest(volume, roots) or volume
        if root != volume and coverage.is_lost(root):
            raise UsageError(f"its root {root} is lost too. Restore or accept that first.")
        return root, volume

    def _record(self, caller: Caller, place: tuple[str, str], found: Found | None, reason: str) -> None:
        root, volume = place
        if found is None and volume == root:
            raise UsageError(f"there is no folder at {root}. Create it, or remove it from watch.roots.")
        with self._volumes() as volumes:
            if found and (problem := volumes.misplacement(volume, found)):
                raise UsageError(f"{volume} cannot be watched: {problem}. Point it elsewhere.")
            who = caller.fields()
            self.writer.journal.add(new_record("REVIEW", volume, "accept-root") | {"reason": reason} | who)
            volumes.accept(volume, found, f"{who['who']} has accepted what is there now: {reason}")

    @contextlib.contextmanager
    def _volumes(self) -> Iterator[Volumes]:
        if watcher := self._watcher():
            yield watcher.volumes
            return
        with contextlib.closing(Volumes(self.writer.state, self.writer.recorder, lambda _: None)) as volumes:
            volumes.configure(self.writer.config.watch)
            yield volumes
