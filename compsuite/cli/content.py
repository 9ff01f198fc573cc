"""The commands `diff`, `show` and `forget`."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from compsuite.cli import printing
from compsuite.cli.options import (
    ConfigOption,
    JsonOption,
    LogsOption,
    SinceOption,
    UntilOption,
    config_from,
    log_folder,
    period,
    send_request,
)
from compsuite.errors import NotFound, UsageError

if TYPE_CHECKING:
    from compsuite.content.search import LedgerSearch
    from compsuite.content.versions import Pair, VersionHistory

MIN_SURE_ID_CHARACTERS = 8
PathArgument = Annotated[str, typer.Argument(metavar="PATH", help="A name that the file has, or had.")]


def diff(
    subject: Annotated[
        str, typer.Argument(metavar="EVENT_ID|PATH", help="An event's id or its start, or a file's name.")
    ],
    since: SinceOption = None,
    until: UntilOption = None,
    config: ConfigOption = None,
    logs: LogsOption = None,
) -> None:
    """Show what changed in a file, as a unified diff.

    For a path without times, it shows the last change. [content] in the config says which files are kept.
    Exits 1 if a version is not kept.

    Example: compsuite diff /etc/ssh/sshd_config --since 7d
    """
    from compsuite.content.diff import unified_diff
    from compsuite.content.reading import read_version
    from compsuite.content.versions import VersionHistory

    start, end = period(since, until)
    with _ledger_search(config, logs) as search:
        history, path = VersionHistory(search), _recorded_path(search, subject)
        if (pair := _change_by_id(history, subject, path)) is None:
            pair = history.between(path, start, end) if start or end else history.last_change(path)
        elif start or end:
            raise UsageError("--since and --until go with a path. An event is one change; leave them out.")
        before, after = pair
        if before and after and before.sha256 and before.sha256 == after.sha256:
            printing.warn(f"{after.path}: the content is the same before and after.")
            return
        old, new = (read_version(search, it, path) if it else b"" for it in pair)
        _print_content(unified_diff(before, old, after, new))


def show(
    path: PathArgument,
    at: Annotated[
        str | None,
        typer.Option(
            metavar="T", help="A time, an age such as 7d, or a date (its end). Default: the latest."
        ),
    ] = None,
    config: ConfigOption = None,
    logs: LogsOption = None,
) -> None:
    """Print the exact bytes that a file had.

    They are first checked against the hash in the signed ledger. On a terminal, control characters are
    escaped. Exits 1 if the version is not kept.

    Example: compsuite show /etc/ssh/sshd_config --at 2h > sshd_config.old
    """
    from compsuite.content.reading import read_version
    from compsuite.content.versions import VersionHistory

    _, moment = period(None, at)
    with _ledger_search(config, logs) as search:
        history, meant = VersionHistory(search), _recorded_path(search, path)
        version, fate = (history.at(meant, moment), None) if moment else history.latest(meant)
        data = read_version(search, version, meant)
        if fate:
            printing.warn(f"{meant} was {fate}. This is its last content.")
        _print_content([data])


def forget(
    path: PathArgument,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why. It is recorded, so name no secret.")],
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Erase a file's kept versions, on the record.

    Its events and hashes stay. A version that another file has or had stays too, and that file is named.
    Exits 1 if none is kept.

    Example: compsuite forget /etc/app/db.conf --reason "It held a password"
    """
    from compsuite.config.placement import as_event_path
    from compsuite.content.service import FORGET_SECONDS
    from compsuite.control.requests import checked_reason
    from compsuite.records.text import put_name

    arguments: dict[str, Any] = {"reason": checked_reason(reason)}
    put_name(arguments, "path", meant := as_event_path(path, config_from(config).root_set.top_folders))
    reply = send_request(config, "forget", arguments, work_seconds=FORGET_SECONDS)
    if not (reply["erased"] or reply["shared"] or reply["quarantined"]):
        raise NotFound(f"{meant}: no version of it is kept, so there is nothing to erase. Name one file.")
    printing.show(*[reply] if json else _forget_lines(meant, reply))


def _change_by_id(history: "VersionHistory", typed: str, path: str) -> "Pair | None":
    """The change of the event whose id was typed. None if what was typed is the name of the file `path`."""
    id = typed.lower().removeprefix("id=")
    if not re.fullmatch(r"[0-9a-f][0-9a-f-]{0,35}", id) or os.path.lexists(typed):
        return None
    # A short name such as `db` may be the start of an id by chance.
    if len(id) < MIN_SURE_ID_CHARACTERS and history.has_events(path):
        return None
    if (pair := history.of_event(id)) or history.has_events(path):
        return pair
    if id.startswith("f-"):
        raise NotFound(f"{typed} is a finding's id. `compsuite show-finding {typed}` lists its events' ids.")
    raise NotFound(f"{typed} is neither an event's id nor a recorded file. See `compsuite log`.")


def _forget_lines(path: str, reply: dict[str, Any]) -> Iterator[str]:
    def versions(count: int) -> str:
        return "1 version" if count == 1 else f"{count:,} versions"

    yield f"Erased {versions(reply['erased'])} of {path}."
    if reply["shared"]:
        stays = f"{versions(reply['shared'])} that other files have or had too"
        yield f"Still on disk: {stays}. To erase all, also forget:"
        yield from (f"  {name}" for name in reply["shared_with"])
    if reply["is_still_selected"]:
        yield "Its next change will be kept again. To prevent that, add it to content.except_paths."
    yield from (f"A repair has put a copy in {name}. That stays." for name in reply["quarantined"])


@contextlib.contextmanager
def _ledger_search(config: str | None, logs: str | None) -> "Iterator[LedgerSearch]":
    """Yield a search of the log folder. If it meets damage, raise CannotWork when the block ends."""
    from compsuite.content.search import LedgerSearch
    from compsuite.query.folder import open_folder
    from compsuite.query.lines import Notices
    from compsuite.state.load import public_keys

    loaded, notices = config_from(config) if logs is None else None, Notices(printing.warn)
    folder = open_folder(loaded.logs.dir if loaded else log_folder(config, logs))
    try:
        yield LedgerSearch(folder, public_keys(loaded.seal if loaded else None, []), notices)
    except NotFound:
        notices.fail_if_damaged()
        raise
    notices.fail_if_damaged()


def _recorded_path(search: "LedgerSearch", typed: str) -> str:
    from compsuite.config.placement import as_event_path
    from compsuite.query.roots import recorded_roots

    roots = next(recorded_roots(search.folder), None)
    return as_event_path(typed, roots.top_folders if roots else [])


def _print_content(chunks: Iterable[bytes]) -> None:
    """Write to standard output: exactly to a file or a pipe, and with controls escaped to a terminal."""
    from compsuite.content.diff import for_terminal

    is_terminal = sys.stdout.isatty()
    with printing.standard_output() as write:
        for chunk in chunks:
            write(for_terminal(chunk) if is_terminal else chunk)
