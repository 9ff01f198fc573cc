"""Running the verifier for a command: its options, its progress bar and its refusals."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from compsuite.errors import CannotWork, UsageError

if TYPE_CHECKING:
    from compsuite.verify import Report

REDRAW_SECONDS = 0.1

KeyOption = Annotated[
    list[str] | None,
    typer.Option(metavar="PUB", help="A trusted public key; repeat it, oldest first. Default: the config's."),
]
AnchorOption = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE", help="A file with SEAL lines that were copied elsewhere earlier."),
]


def verified(folder: str, is_named: bool, **options: Any) -> "Report":
    """Only a folder that `is_named` by --logs may be an export. Or else an export.json dropped into the
    daemon's own folder would excuse missing days."""
    from compsuite import verify

    try:
        with _progress_bar() as progress:
            return verify.verify(folder, accept_export=is_named, progress=progress, **options)
    except verify.BadRequest as error:
        raise UsageError(str(error)) from None
    except verify.CannotCheck as error:
        raise CannotWork(f"could not check: {error}") from None


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    # Redrawn from here, because with a thread of the bar's own the verifier would keep to one core.
    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task, drawn = bar.add_task("Verifying", total=None), 0.0

        def advance(done: int, total: int) -> None:
            nonlocal drawn
            if time.monotonic() - drawn > REDRAW_SECONDS:
                bar.update(task, completed=done, total=total, refresh=True)
                drawn = time.monotonic()

        yield advance
