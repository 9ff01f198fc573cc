"""The commands `log`, `history` and `manifest`."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from compsuite.cli.options import (
    ConfigOption,
    JsonOption,
    LogsOption,
    SinceOption,
    UntilOption,
    config_from,
    log_folder,
    period,
)
from compsuite.cli.printing import flush_and_pause, standard_output, warn
from compsuite.errors import UsageError

if TYPE_CHECKING:
    from compsuite.provenance.folder import LogFolder
    from compsuite.query.lines import Notices
    from compsuite.records.fields import Event


class Format(StrEnum):
    """The values of `log --format`."""

    TEXT = "text"
    JSON = "json"
    CSV = "csv"
    ECS = "ecs"
    OCSF = "ocsf"


def log(
    config: ConfigOption = None,
    logs: LogsOption = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on with events as they come.")] = False,
    severity: Annotated[
        str | None, typer.Option(metavar="S", help="Normal, Warning or Error: that level and above.")
    ] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    path: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="A pattern as in the config, or an absolute one.")
    ] = None,
    rule: Annotated[list[str] | None, typer.Option(metavar="R", help="The rule that won.")] = None,
    matched: Annotated[
        list[str] | None, typer.Option(metavar="RULE", help="A rule that matched, whether it won or not.")
    ] = None,
    event: Annotated[
        list[str] | None,
        typer.Option(metavar="E", help="baseline, created, modified, moved, deleted or system."),
    ] = None,
    id: Annotated[list[str] | None, typer.Option("--id", metavar="ID", help="An id, or its start.")] = None,
    format: Annotated[Format | None, typer.Option(case_sensitive=False, help="Default: text.")] = None,
    host: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For ecs and ocsf. Default: this host; with --logs, the ledger's."),
    ] = None,
    json: JsonOption = False,
) -> None:
    """Print events, in the order in which they were recorded.

    Repeat --path, --rule, --matched, --event or --id to match any of several.

    Example: compsuite log --severity warning --since 7d --path '*.wav'
    """
    from compsuite.query.events import read_events
    from compsuite.query.folder import last_pruned_day, open_folder, remark_if_export
    from compsuite.query.follow import follow_events
    from compsuite.query.formats import CSV_HEADER
    from compsuite.query.selection import EventFilter, PathFilter

    if json and format in (Format.TEXT, Format.CSV):
        raise UsageError(f"--json and --format {format} disagree; give one of them.")
    start, end = period(since, until)
    selection = EventFilter((start, end), severity, rule or (), event or (), id or (), matched or ())
    folder = open_folder(log_folder(config, logs))
    if path:
        from compsuite.query.roots import recorded_roots

        selection.path_filter = PathFilter(path, recorded_roots(folder))
    if format in (Format.ECS, Format.OCSF):
        render = _schema_renderer(format, _host(folder, host, is_local=logs is None))
    else:
        render = _renderer(format or (Format.JSON if json else Format.TEXT))
    with _query_output() as (write, notices):
        if (start or end) and (pruned := last_pruned_day(folder)) and (start or "")[:10] <= pruned:
            notices.remark(f"the days up to {pruned} were pruned; their events are not shown")
        if start or end:
            remark_if_export(folder, start, end, notices)
        if follow:
            events = follow_events(folder, start, end, notices, flush_and_pause)
        else:
            events = read_events(folder, start, end, notices)
        if format is Format.CSV:
            write(CSV_HEADER)
        for found in filter(selection.matches, events):
            write(render(found))


def history(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A name that the file has, or had.")],
    config: ConfigOption = None,
    logs: LogsOption = None,
    every: Annotated[bool, typer.Option("--all", help="Every file that has had this name.")] = False,
    json: JsonOption = False,
) -> None:
    """Print one file's life, across its renames. Exits 1 if none is recorded.

    Example: compsuite history outputs/report.json
    """
    from compsuite.query.folder import last_pruned_day, open_folder, remark_if_export
    from compsuite.query.history import RenameIndex

    folder = open_folder(log_folder(config, logs))
    render = _renderer(Format.JSON if json else Format.TEXT)
    with _query_output() as (write, notices):
        renames = RenameIndex(folder, path, notices)
        meant = renames.resolve(notices)
        found = renames.histories(meant, notices)
        if pruned := last_pruned_day(folder):
            notices.remark(f"the days up to {pruned} were pruned; their events are not shown")
        remark_if_export(folder, None, None, notices)
        if not found and notices.has_damage:
            notices.remark(f"{meant}: no event was found for it, but the damage may hide some.")
        elif not found:
            notices.remark(f"{meant}: no event is recorded for it. Search with `compsuite log --path`.")
        elif len(found) > 1 and not every:
            notices.remark(f"{len(found)} files have had this name; this is the last. --all shows each.")
        for number, events in enumerate(found if every else found[-1:]):
            write(b"\n" if number and not json else b"")
            for event in events:
                write(render(event))
    if not found:
        raise typer.Exit(1)


def manifest(
    config: ConfigOption = None,
    logs: LogsOption = None,
    at: Annotated[
        str | None,
        typer.Option(
            metavar="T", help="A time, an age such as 7d, or a date (its end). Default: the latest."
        ),
    ] = None,
    json: JsonOption = False,
) -> None:
    """Print the recorded hash of every file, as sha256sum does.

    Example: compsuite manifest --at 2026-12-25 | sha256sum -c
    """
    from compsuite.query.folder import open_folder, remark_if_export
    from compsuite.query.manifest import caveat, checksum_line, json_line, recorded_files
    from compsuite.state.load import public_keys

    _, moment = period(None, at)
    is_terminal = sys.stdout.isatty()
    loaded = config_from(config) if logs is None else None
    folder = open_folder(loaded.logs.dir if loaded else log_folder(config, logs))
    keys = public_keys(loaded.seal if loaded else None, [])
    with _query_output() as (write, notices):
        remark_if_export(folder, moment, moment, notices)
        for path, entry in recorded_files(folder, keys, moment, notices):
            if json:
                write(json_line(path, entry))
                continue
            if entry.sha256 is not None:
                write(checksum_line(path, entry.sha256, is_terminal))
            if problem := caveat(path, entry):
                notices.remark(problem)


@contextlib.contextmanager
def _query_output() -> "Iterator[tuple[Callable[[bytes], object], Notices]]":
    """Yield a function that writes the answer, and the query's `Notices`.

    If any damage was reported, CannotWork is raised when the block ends.
    """
    from compsuite.query.lines import Notices

    notices = Notices(warn)
    with standard_output() as write:
        yield write, notices
    notices.fail_if_damaged()


def _renderer(format: Format) -> "Callable[[Event], bytes]":
    from compsuite.query import formats

    renderers = {Format.TEXT: formats.as_text_line, Format.JSON: formats.as_json, Format.CSV: formats.as_csv}
    return renderers[format]


def _schema_renderer(format: Format, host: str) -> "Callable[[Event], bytes]":
    from compsuite.query.formats import as_json
    from compsuite.query.schemas import ecs_document, ocsf_document

    document = ecs_document if format is Format.ECS else ocsf_document
    return lambda event: as_json(document(event, host))


def _host(folder: "LogFolder", given: str | None, is_local: bool) -> str:
    """The host name for ECS and OCSF. On the host itself the ledger is not searched, as the run may have
    started many days back.
    """
    import socket

    from compsuite.query.folder import recorded_host
    from compsuite.records.text import as_text

    host = given or (socket.gethostname() if is_local else recorded_host(folder))
    return as_text(host or "unknown")
