"""Recording a config: the fields of its RUN record, the event for what has changed, and its former sinks."""

import itertools
import os
from collections.abc import Container, Iterator
from functools import partial
from typing import Any

from compsuite.config.compare import ConfigEvent, config_event
from compsuite.config.hidden import by_name, flattened, hidden_digests
from compsuite.config.model import Config
from compsuite.config.sinks import FILE_KEYS, HIDDEN, SinkFiles
from compsuite.journal.secrets_file import Secrets, SecretsFile, SinkCopy
from compsuite.provenance.folder import LogFolder
from compsuite.provenance.keys import Keys
from compsuite.provenance.reader import TRUST_FIRST_LINE, Check, read_commits
from compsuite.records.fields import Record
from compsuite.records.record import MALFORMED, Position
from compsuite.records.text import pluralize
from compsuite.records.times import timestamp
from compsuite.state.sinks import FORMER_MARK, MAX_FORMER_SINKS
from compsuite.state.state import State
from compsuite.watcher.mounts import remote_roots

CHANGED = "has changed"
_UNKNOWN_AFTER_UPGRADE = "may have changed (the config file differs, and version 0.1.0 kept no hash of it)"
_UNKNOWN_UNDER_NEW_KEY = "may have changed (the earlier signing key and the secrets file are both gone)"
# These keys do not change where a message goes. A file counts by its content, and not by its path.
_NOT_THE_DESTINATION = ("name", "timeout_seconds", "min_interval_seconds", *FILE_KEYS)


class ConfigChanges:
    """Compares each config that comes into force with the last one that the ledger has."""

    def __init__(
        self, folder: LogFolder, file: str, keys: Keys, state: State, secrets_file: SecretsFile
    ) -> None:
        self._folder = folder
        self._file = file
        self._keys = keys
        self._state = state
        self._secrets_file = secrets_file

    def apply(
        self, config: Config, files: dict[str, SinkFiles], run: Record, reads: list[Record]
    ) -> ConfigEvent | None:
        """Add the config to the record `run`, update the secrets file, and return the event to raise.

        Call it before `run` is added to the journal. `reads` are the READ records of a start.
        """
        before = self._secrets_file.content
        sinks = {sink.name: SinkCopy(sink.as_data(), files[sink.name]) for sink in config.sinks}
        after = Secrets(hidden_digests(config, files), sinks, dict(before.former) if before else {})
        run["config"], run["hidden"] = config.effective(), self._keyed(after.digests)
        hidden = self._hidden_changes(before, after, run["config"], reads)
        event = config_event(
            self._state.config,
            run["config"],
            hidden,
            partial(remote_roots, config.root_set.top_folders),
            bool(self._state.content.sizes),
        )
        if event:
            sentences = [event.reason, *self._dropped_backlogs(sinks)]
            if untold := list(self._add_former_sinks(event.sinks, before, after, run)):
                sentences.append(f"This cannot be sent to the earlier address of {', '.join(untold)}")
            event = event._replace(reason=". ".join(sentences))
        self._secrets_file.replace(after)
        return event

    def _keyed(self, digests: dict[str, str]) -> dict[str, str]:
        return {name: self._keys.keyed_hash(bytes.fromhex(digest)) for name, digest in digests.items()}

    def _hidden_changes(
        self, before: Secrets | None, after: Secrets, config: dict[str, Any], reads: list[Record]
    ) -> dict[str, str]:
        """Return a phrase such as `has changed` for each hidden setting that may differ, by its name."""
        old, new = self._state.secrets.hashes, self._keyed(after.digests)
        if self._state.config is None:
            return {}
        if old is None:
            return self._hidden_changes_after_upgrade(after.digests, config, reads)
        if self._state.position.key != self._keys.trusted[-1]:
            if before is None:
                return dict.fromkeys(old | new, _UNKNOWN_UNDER_NEW_KEY)
            old = self._keyed(before.digests)
        return {name: CHANGED for name in old | new if old.get(name) != new.get(name)}

    def _hidden_changes_after_upgrade(
        self, digests: dict[str, str], config: dict[str, Any], reads: list[Record]
    ) -> dict[str, str]:
        """Do what `_hidden_changes` does, for a config that version 0.1.0 recorded.

        That version recorded the hashes of whole files, but not those of settings.
        """
        recorded, changes = self._last_reads() if digests else [], {}
        try:
            old, new = flattened(self._state.config or {}), flattened(config)
        except MALFORMED:
            return {}  # The comparison of the configs reports that.
        config_digest = next(read["sha256"] for read in reads if read["detail"] == "config")
        for name, digest in digests.items():
            if name.rpartition(".")[2] in FILE_KEYS:
                earlier = [read for read in recorded if read["target"] == old.get(name)]
                if not self._is_same_file(new[name], digest, earlier):
                    changes[name] = CHANGED
            elif not self._is_same_file(
                self._file, config_digest, [it for it in recorded if it["detail"] == "config"]
            ):
                changes[name] = _UNKNOWN_AFTER_UPGRADE
        return changes

    def _last_reads(self) -> list[Record]:
        """The READ records of the commit that put the last config in force. Empty if that is pruned."""
        for day in reversed(self._folder.ledger_days()):
            # The day is only searched, since a long run leaves many commits. The one found is then checked.
            runs = read_commits(
                self._folder, start=Position(day), until=day, verbs=["RUN"], check=Check.NOTHING
            )
            if found := [commit for commit in runs if any("config" in record for record in commit.records)]:
                start = Position(day, found[-1].end.offset - found[-1].size)
                checked = read_commits(
                    self._folder, self._keys.trusted, start=start, look_back_bytes=TRUST_FIRST_LINE
                )
                records = (record for commit in itertools.islice(checked, 1) for record in commit.records)
                return [
                    record for record in records if record["verb"] == "READ" and "claimed_by" not in record
                ]
        return []

    def _is_same_file(self, path: str, digest: str, earlier: list[Record]) -> bool:
        """Whether a file is as it was last read.

        If the record of that read was pruned, the file counts as unchanged only if it is older than the
        ledger's oldest day.
        """
        if earlier:
            return earlier[-1]["sha256"] in (digest, self._keys.keyed_hash(bytes.fromhex(digest)))
        return timestamp(os.stat(path).st_ctime_ns) < min(self._state.logs.ledger_lengths, default="")

    def _dropped_backlogs(self, kept: Container[str]) -> Iterator[str]:
        """Yield a sentence for each removed sink that says how many Errors it will never get.

        Its `coverage-reduced` Errors are not counted, since those still go to its former address.
        """
        for name, queue in self._state.sinks.queues.items():
            if name not in kept and (dropped := queue.backlog - len(queue.reductions)):
                yield f"That drops {pluralize(dropped, 'undelivered Error')} for {name}: see escalations.log"

    def _add_former_sinks(
        self, names: tuple[str, ...], before: Secrets | None, after: Secrets, run: Record
    ) -> Iterator[str]:
        """Keep the earlier settings of these sinks, and list them in `run`. Yield those that are not kept."""
        for name in names:
            copy = (before.sinks.get(name) if before else None) or self._copy_from_ledger(name)
            if copy is None or len(after.former) >= MAX_FORMER_SINKS:
                yield name
                continue
            same = (other for other, now in after.sinks.items() if _destination(now) == _destination(copy))
            former = f"{name}{FORMER_MARK}{run['action_id'][:8]}"
            after.former[former] = copy
            run.setdefault("former_sinks", {})[former] = next(same, None)

    def _copy_from_ledger(self, name: str) -> SinkCopy | None:
        """A sink as the last recorded config has it, if nothing of it is hidden."""
        settings = by_name((self._state.config or {})["sinks"])[name]
        return None if HIDDEN in repr(settings) or settings.keys() & FILE_KEYS else SinkCopy(settings, {})


def _destination(sink: SinkCopy) -> tuple[dict[str, Any], SinkFiles]:
    return {key: value for key, value in sink.settings.items() if key not in _NOT_THE_DESTINATION}, sink.files
