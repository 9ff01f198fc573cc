"""The service that keeps content in a run, and answers `forget`."""

import contextlib

from compsuite.content.eviction import Eviction
from compsuite.content.keeper import Keeper
from compsuite.content.owners import OwnedVersions, OwnerQuery, find_versions
from compsuite.content.records import batches, keep_records
from compsuite.content.store import ContentStore
from compsuite.control.callers import Caller
from compsuite.control.requests import Forget, Handler, Reply, checked_reason
from compsuite.errors import CannotWork
from compsuite.jobs import SubprocessJob
from compsuite.records import layout
from compsuite.records.entry import unpack
from compsuite.records.fields import Record
from compsuite.records.record import Commit, new_record
from compsuite.records.text import as_text, get_name
from compsuite.services import Service, ServiceContext
from compsuite.state.content import ERASE_NOW
from compsuite.tasks import next_step
from compsuite.timers import Backoff
from compsuite.watcher.watcher import Watcher

FORGET_SECONDS = 3600
TIDY_SECONDS = 10
# Versions that could not be kept are tried again after a pause that doubles up to the second of these.
RETRY_SECONDS = 60
MAX_RETRY_SECONDS = 6 * 3600
MAX_NAMES_IN_REPLY = 20


class ContentService(Service):
    """Keeps and evicts versions during a run, and answers `forget`.

    While nothing is selected or kept, it does no work for a file and almost none in a step.
    """

    def __init__(self, context: ServiceContext, watcher: Watcher | None) -> None:
        """`watcher` is None in a run that watches nothing."""
        super().__init__(context)
        self._watcher = watcher
        self._kept = context.state.content
        self._store = ContentStore(context.folder, context.clock)
        self._keeper = Keeper(context, self._store)
        self._eviction = Eviction(context, self._store, self._keeper)
        self._tidy = Backoff(context.clock, TIDY_SECONDS)
        self._retry = Backoff(context.clock, RETRY_SECONDS, MAX_RETRY_SECONDS)
        self._applied = context.config
        self._was_repaired = False
        self._seen_while_forgetting: list[tuple[str, str | None]] | None = None
        """While `forget` reads the ledger: the path and the hash of each later event."""
        self._sweep()
        self._survey()

    @property
    def is_busy(self) -> bool:
        return self._store.is_busy or self._eviction.is_busy or self._was_repaired

    def handlers(self) -> dict[str, Handler]:
        return {"forget": self._forget}

    def before_commit(self, records: list[Record]) -> None:
        if self._keeper.selection:
            self._keeper.follow(records)
            self._request_reads()
        if self._seen_while_forgetting is not None:
            events = (record["event"] for record in records if record["verb"] == "CLASSIFY")
            self._seen_while_forgetting += ((get_name(it, "path"), it.get("sha256")) for it in events)

    def on_commit(self, commit: Commit) -> None:
        # A repair may have moved versions to the quarantine.
        if self._kept.sizes and any(it["detail"] == "repaired" for it in commit.notable.values()):
            self._was_repaired = True

    def on_reload(self) -> None:
        old, new = self._applied, self.context.config
        if (old.content, old.watch, old.roots) != (new.content, new.watch, new.roots):
            self._survey()
        elif self._keeper.selection:
            self._retry.reset()

    def step(self, ready: bool) -> None:
        self._store.step()
        self._record_failures()
        if self._store.take_was_replaced() or self._was_repaired:
            self._was_repaired = False
            self._eviction.record_lost([it for it in self._kept.sizes if not self._store.has(it)])
            self._survey()
        self._eviction.step()
        if ready and self._tidy.is_due:
            self._tidy.pause()
            self._store.prepare(create=bool(self._kept.sizes and self._keeper.selection))
            self._keeper.tidy()
        if ready and self._retry.is_due:
            (self._retry.failed if self._keeper.retry() else self._retry.pause)()
            self._request_reads()

    async def stop(self) -> None:
        """Leave no staged file behind. The workers have ended by now."""
        self._store.finish()
        self._record_failures()
        self._eviction.check_soon()
        self._eviction.step()
        self._keeper.tidy()
        with contextlib.suppress(OSError):
            self._store.sweep((), [])
        self._store.sync_names()

    def _sweep(self) -> None:
        """Take up what a crash has left staged, and record which versions are gone."""
        reads: list[Record] = []
        self._store.prepare(create=False)
        # If the folder cannot be listed, that is reported with the first version that cannot be kept.
        with contextlib.suppress(OSError):
            recorded = self._recorded_sizes(self._store.staged_versions() - self._kept.sizes.keys())
            missing = set(self._store.sweep([*self._kept.sizes, *recorded], reads))
            self._eviction.record_lost(sorted(missing - recorded.keys()))
            self.context.record(*keep_records({it: recorded[it] for it in recorded.keys() - missing}))
        self.context.record(*reads)

    def _recorded_sizes(self, versions: set[str]) -> dict[str, int]:
        """Return the size of each of these versions that a file in the index has.

        A crash can leave such a version without its RETAIN `keep`, since a full commit leaves that record to
        the next.
        """
        wanted = set(map(bytes.fromhex, versions - self._kept.forgotten))
        entries = (unpack(packed) for _, packed in (self.context.state.index.below("") if wanted else ()))
        return {it.sha256.hex(): it.size for it in entries if it.sha256 and it.sha256 in wanted}

    def _survey(self) -> None:
        self._applied = self.context.config
        if self._applied.content.paths or self._keeper.selection or self._kept:
            self._keeper.survey()
            self._eviction.check_soon()
            self._request_reads()
        self._retry.pause()
        if self._watcher is not None:
            self._watcher.send_versions_to(self._keeper if self._keeper.selection else None)

    def _request_reads(self) -> None:
        if (paths := self._keeper.take_paths_to_read()) and self._watcher is not None:
            self._watcher.request_reads(paths)

    def _record_failures(self) -> None:
        if failures := self._store.take_failures():
            sizes = {it: self._kept.sizes[it] for it in failures if it in self._kept.sizes}
            self._eviction.record_lost(list(sizes))
            self._keeper.note_lost(sizes, next(iter(failures.values())))

    async def _forget(self, caller: Caller, request: Forget) -> Reply:
        """Record which versions are to go, and then remove them. After a crash, the next start does that."""
        context, path = self.context, get_name(request.model_dump(), "path")
        by: Record = {"reason": checked_reason(request.reason), **caller.fields()}
        # The name of a version's copy in the quarantine ends in its hash.
        copies = {name: name[-64:] for name in context.folder.names(layout.QUARANTINE_FOLDER)}
        own, shared = await self._versions_of(path, {*copies.values()})
        versions = [it for it in self._kept.sizes if it in own]
        shared = {it: shared[it] for it in versions if it in shared}
        for some in batches(versions):
            erased = [it for it in some if it not in shared]
            current = [it for it in erased if it in self._keeper.holders]
            lists: Record = {
                "versions": erased,
                "current": current,
                "shared": [it for it in some if it in shared],
            }
            context.record(new_record("REVIEW", path, "forget") | by | lists)
        await context.wait_for_commit()
        while not self._eviction.erase():
            await next_step()
        erased = [it for it in versions if it not in shared]
        if any(self._kept.retired.get(it) == ERASE_NOW for it in erased):
            raise CannotWork(
                f"{self._store.path}: a version cannot be removed: {self._eviction.problem}. Put that right,"
                " and the daemon or the next scan removes it."
            )
        self._keeper.drop_offers_of(path, gone := {it for it in erased if it not in self._kept.sizes})
        self._store.discard_all_staged(gone)
        quarantined = [as_text(context.folder / name) for name, it in copies.items() if it in own]
        return {
            "erased": len(erased),
            "shared": len(shared),
            "shared_with": sorted(map(as_text, set(shared.values())))[:MAX_NAMES_IN_REPLY],
            "quarantined": sorted(quarantined)[:MAX_NAMES_IN_REPLY],
            "is_still_selected": path in self._keeper.current,
        }

    async def _versions_of(self, path: str, others: set[str]) -> tuple[set[str], dict[str, str]]:
        """Which of the kept versions and the `others` are a path's, and which other path shares each."""
        context, config = self.context, self.context.config
        await context.wait_for_commit()
        if self._seen_while_forgetting is not None:
            raise CannotWork("another `forget` is under way. Wait for its end.")
        seen = self._seen_while_forgetting = []
        try:
            query = OwnerQuery(path, {*self._kept.sizes, *others}, config.content, config.root_set)
            ledger = context.folder.path, context.trusted_keys, context.state.position.commit
            job: SubprocessJob[OwnedVersions] = SubprocessJob(find_versions, *ledger, query)
            has_ended = await job.wait(context.clock, FORGET_SECONDS)
            await context.wait_for_commit()
        finally:
            self._seen_while_forgetting = None
        if (found := job.result) is None:
            raise CannotWork(
                job.error if has_ended else "reading the ledger took too long. Nothing was erased."
            )
        context.record(*found.reads)
        own = {*found.versions, *(it for name, it in seen if it and name == path)}
        selects = self._keeper.selection.selects
        later = {it: name for name, it in seen if it and it in own and name != path and selects(name)}
        return own, found.shared | later
