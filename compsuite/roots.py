"""The request `accept-root`, by which a person accepts the folder that is now at a lost root's path."""

import contextlib
from collections.abc import Iterator

from compsuite.control.callers import Caller
from compsuite.control.requests import AcceptRoot, Handler, Reply, checked_reason
from compsuite.errors import CannotWork, UsageError
from compsuite.jobs import SubprocessJob
from compsuite.paths.tree import nearest
from compsuite.records.record import new_record
from compsuite.records.text import as_text
from compsuite.services import Service, ServiceContext
from compsuite.watcher.volume_monitor import VolumeMonitor
from compsuite.watcher.volumes import Volumes
from compsuite.watcher.watcher import Watcher
from compsuite.watcher.worker.volume import FolderInfo, describe_volume

LIST_SECONDS = 20


class AcceptRootService(Service):
    """Answers `accept-root`."""

    def __init__(self, context: ServiceContext, watcher: Watcher | None) -> None:
        """`watcher` is None in a run that watches nothing. The next start then records the differences."""
        super().__init__(context)
        self._watcher = watcher

    def handlers(self) -> dict[str, Handler]:
        return {"accept-root": self._accept}

    async def _accept(self, caller: Caller, request: AcceptRoot) -> Reply:
        reason = checked_reason(request.reason)
        root, volume = self._lost_volume(request.path)
        # The folder is identified now, so that the acceptance covers nothing that takes its place later.
        job = SubprocessJob(describe_volume, root, volume)
        if not await job.wait(self.context.clock, LIST_SECONDS):
            job.error = f"no answer within {LIST_SECONDS} seconds"
        if job.error:
            raise CannotWork(f"{volume} cannot be listed: {job.error}. Put that right, and it is restored.")
        self._record(caller, self._lost_volume(request.path), job.result, reason)
        return {"path": as_text(volume), "is_watched": self._watcher is not None}

    def _lost_volume(self, path: str) -> tuple[str, str]:
        """The root and the volume that a path names. Raises UsageError unless that volume is lost."""
        coverage, roots = self.context.state.coverage, self.context.config.root_set.top_folders
        # `status` shows a file or a glob as lost when the folder in which it is looked for is.
        path = next((it.parent for it in self.context.config.root_set.all if it.path == path), None) or path
        if path not in coverage.lost:
            lost = f"Lost are: {', '.join(coverage.lost):.2000}" if coverage.lost else "No root is lost."
            raise UsageError(f"{path} is not lost, so there is nothing to accept. {lost}")
        volume = next((it for it in (*roots, *coverage.volume_paths()) if as_text(it) == path), None)
        if volume is None:
            raise UsageError(f"{path} cannot be listed. Let the daemon's user list it, and it is restored.")
        root = nearest(volume, roots) or volume
        if root != volume and coverage.is_lost(root):
            raise UsageError(f"its root {root} is lost too. Restore or accept that first.")
        return root, volume

    def _record(self, caller: Caller, place: tuple[str, str], found: FolderInfo | None, reason: str) -> None:
        root, volume = place
        if found is None and volume == root:
            raise UsageError(f"there is no folder at {root}. Create it, or remove it from watch.roots.")
        with self._monitor() as monitor:
            if found and (problem := monitor.placement_problem(volume, found)):
                raise UsageError(f"{volume} cannot be watched: {problem}. Point it elsewhere.")
            who = caller.fields()
            self.context.record(new_record("REVIEW", volume, "accept-root") | {"reason": reason} | who)
            monitor.accept(volume, found, f"{who['who']} has accepted what is there now: {reason}")

    @contextlib.contextmanager
    def _monitor(self) -> Iterator[VolumeMonitor]:
        """Yield the watcher's `VolumeMonitor`, or a temporary one if this run has no watcher."""
        if self._watcher is not None:
            yield self._watcher.volume_monitor
            return
        context = self.context
        with contextlib.closing(Volumes(context.state, context.recorder)) as volumes:
            volumes.configure(context.config)
            yield VolumeMonitor(context.state, volumes, on_change=lambda _: None)
