"""Warnings about a set-up that is unsafe, but not so unsafe that CompSuite refuses to run.

They are shown by `compsuite config`, by `compsuite status` and when a run starts.
"""

import contextlib
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from compsuite.config.includes import Included, find_included
from compsuite.config.loading import owner_name, paths_to_trust
from compsuite.config.resolving import secret_files
from compsuite.errors import UsageError
from compsuite.watcher.mounts import remote_type


class Setup(NamedTuple):
    """What the checks look at."""

    config: dict[str, Any]
    """The effective config, loaded from its file or taken from the ledger."""
    file: str | None
    """The config's path, if it is known."""
    included: Included

    @property
    def secrets(self) -> list[str]:
        """The paths of the private key and of the sinks' secrets."""
        return secret_files(self.config)

    @property
    def trusted_files(self) -> list[str]:
        """The paths of the files that are not secret, but decide what runs and whom CompSuite trusts."""
        seal = self.config["seal"]
        public_key = os.path.splitext(seal["key"])[0] + ".pub"
        ca_files = (sink.get("ca_file") for sink in self.config.get("sinks", ()))
        return [
            *filter(None, [self.file, *self.included.files, *ca_files]),
            public_key,
            *seal["previous_keys"],
        ]


def setup_warnings(config: dict[str, Any], file: str | None, include: Sequence[str] = ()) -> list[str]:
    """Return all warnings. Each names a path, what is wrong with it, and what to do.

    `include` has the patterns of that key, which the effective config leaves out.
    """
    included = Included([], [])
    with contextlib.suppress(UsageError):  # Loading the config reports that.
        included = find_included(list(include), file) if file else included
    setup = Setup(config, file, included)
    return list(dict.fromkeys(warning for check in _CHECKS for warning in check(setup)))


def _secrets_open_to_others(setup: Setup) -> Iterator[str]:
    for path, status in _existing(setup.secrets):
        if status.st_mode & 0o066:
            described = _with_mode(path, status)
            yield f"{described}, so other users can read or change this secret. Set it to 0600."


def _secrets_owned_by_others(setup: Setup) -> Iterator[str]:
    """Warn of secrets that belong neither to root nor to the daemon's user.

    That user is taken to be the log folder's owner, or before the first run the user of this process.
    """
    daemon = next((status.st_uid for _, status in _existing([setup.config["logs"]["dir"]])), os.geteuid())
    for path, status in _existing(setup.secrets):
        if status.st_uid not in (0, daemon):
            yield (
                f"{path} belongs to {owner_name(status.st_uid)}, who can read or change this secret."
                f" Give it to {owner_name(daemon)}."
            )


def _world_writable(setup: Setup) -> Iterator[str]:
    for path, status in _existing(setup.trusted_files):
        if status.st_mode & stat.S_IWOTH:
            yield f"{_with_mode(path, status)}, so anyone can change it. Run `chmod o-w` on it."
    folders = map(os.path.dirname, setup.secrets + setup.trusted_files)
    for path, status in _existing([folder for folder in folders if folder not in setup.included.folders]):
        if status.st_mode & stat.S_IWOTH and not status.st_mode & stat.S_ISVTX:
            yield f"{_with_mode(path, status)}, so anyone can replace its files. Run `chmod o-w` on it."


def _include_folders(setup: Setup) -> Iterator[str]:
    """Warn of a folder to which anyone can add a file. The sticky bit does not prevent that."""
    for path, status in _existing(setup.included.folders):
        if status.st_mode & stat.S_IWOTH:
            yield f"{_with_mode(path, status)}, so anyone can add to the config. Run `chmod o-w` on it."
    for path in setup.included.folders:
        if not os.path.exists(path):
            yield f"{path} is not there, so include finds nothing in it. Create it, or correct the pattern."


def _included_owned_by_others(setup: Setup) -> Iterator[str]:
    """Warn of included files, and their folders, that belong neither to root nor to the config's owner."""
    files, folders = setup.included
    paths = [*folders, *(it for file in files for it in paths_to_trust(file))]
    for _, config in _existing([setup.file] if setup.file else []):
        for path, status in _existing(paths):
            if status.st_uid not in (0, config.st_uid):
                yield (
                    f"{path} belongs to {owner_name(status.st_uid)}, who can change the config through it."
                    f" Give it to {owner_name(config.st_uid)}."
                )


def _remote_log_folder(setup: Setup) -> Iterator[str]:
    if kind := remote_type(logs := setup.config["logs"]["dir"]):
        yield (
            f"{logs} is on a network or FUSE file system ({kind}), where its lock does not keep out a daemon"
            " on another host. Move the log folder to a local disk."
        )


_CHECKS: tuple[Callable[[Setup], Iterator[str]], ...] = (
    _secrets_open_to_others,
    _secrets_owned_by_others,
    _world_writable,
    _include_folders,
    _included_owned_by_others,
    _remote_log_folder,
)


def _existing(paths: list[str]) -> Iterator[tuple[str, os.stat_result]]:
    """Yield each path that exists, with its `stat`. A missing file is reported by the code that needs it."""
    for path in paths:
        try:
            yield path, os.stat(path)
        except OSError:
            continue


def _with_mode(path: str, status: os.stat_result) -> str:
    return f"{path} has mode {stat.S_IMODE(status.st_mode):04o}"
