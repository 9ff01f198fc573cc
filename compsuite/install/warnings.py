"""What is unsafe in the set-up, and yet no reason to refuse. `config`, a start and `status` all show it."""

import os
import stat
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from compsuite.config.loading import owner_name
from compsuite.watcher.mounts import remote_type


class Setup(NamedTuple):
    config: dict[str, Any]
    """The effective config, be it loaded or recorded."""
    file: str | None
    """The config's path, if it is known."""

    @property
    def secrets(self) -> list[str]:
        sinks = self.config.get("sinks", ())
        files = (sink.get("secret_file") or sink.get("url_file") for sink in sinks)
        return [self.config["seal"]["key"], *filter(None, files)]

    @property
    def trusted_files(self) -> list[str]:
        """Those that anyone may read, and that decide what runs or whose signature or certificate counts."""
        seal = self.config["seal"]
        public_key = os.path.splitext(seal["key"])[0] + ".pub"
        authorities = (sink.get("ca_file") for sink in self.config.get("sinks", ()))
        return [*filter(None, [self.file, *authorities]), public_key, *seal["previous_keys"]]


def setup_warnings(config: dict[str, Any], file: str | None) -> list[str]:
    """Each names a path, what is wrong with it, and what to do."""
    setup = Setup(config, file)
    return list(dict.fromkeys(warning for check in _CHECKS for warning in check(setup)))


def _open_secrets(setup: Setup) -> Iterator[str]:
    for path, found in _existing(setup.secrets):
        if found.st_mode & 0o066:
            yield f"{_with_mode(path, found)}, so other users can read or change this secret. Set it to 0600."


def _foreign_secrets(setup: Setup) -> Iterator[str]:
    """The daemon's user is the log folder's owner, or before the first run whoever asks."""
    daemon = next((found.st_uid for _, found in _existing([setup.config["logs"]["dir"]])), os.geteuid())
    for path, found in _existing(setup.secrets):
        if found.st_uid not in (0, daemon):
            yield (
                f"{path} belongs to {owner_name(found.st_uid)}, who can read or change this secret."
                f" Give it to {owner_name(daemon)}."
            )


def _world_writable(setup: Setup) -> Iterator[str]:
    for path, found in _existing(setup.trusted_files):
        if found.st_mode & stat.S_IWOTH:
            yield f"{_with_mode(path, found)}, so anyone can change it. Run `chmod o-w` on it."
    for path, found in _existing([os.path.dirname(path) for path in setup.secrets + setup.trusted_files]):
        if found.st_mode & stat.S_IWOTH and not found.st_mode & stat.S_ISVTX:
            yield f"{_with_mode(path, found)}, so anyone can replace its files. Run `chmod o-w` on it."


def _shared_log_folder(setup: Setup) -> Iterator[str]:
    if kind := remote_type(logs := setup.config["logs"]["dir"]):
        yield (
            f"{logs} is on a network or FUSE file system ({kind}), where its lock does not keep out a daemon"
            " on another host. Move the log folder to a local disk."
        )


_CHECKS: tuple[Callable[[Setup], Iterator[str]], ...] = (
    _open_secrets,
    _foreign_secrets,
    _world_writable,
    _shared_log_folder,
)


def _existing(paths: list[str]) -> Iterator[tuple[str, os.stat_result]]:
    """A file that is missing is reported by whatever needs it."""
    for path in paths:
        try:
            yield path, os.stat(path)
        except OSError:
            continue


def _with_mode(path: str, found: os.stat_result) -> str:
    return f"{path} has mode {stat.S_IMODE(found.st_mode):04o}"
