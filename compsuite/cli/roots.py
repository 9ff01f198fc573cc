"""The `accept-root` command."""

from typing import Annotated

import typer

from compsuite.cli.options import ConfigOption, config_from, send_request
from compsuite.cli.printing import show


def accept_root(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A lost root, or a lost mount below one.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why the old folder will not come back.")],
    config: ConfigOption = None,
) -> None:
    """Accept what is now at a lost root as the real thing.

    The differences from its record are then recorded: a file that is missing there counts as deleted.

    Example: compsuite accept-root /srv/recordings --reason "The disk was replaced"
    """
    from compsuite.config.placement import as_event_path
    from compsuite.records.text import as_text

    path = as_text(as_event_path(path, config_from(config).root_set.top_folders))
    reply = send_request(config, "accept-root", {"path": path, "reason": reason})
    when = "now" if reply["is_watched"] else "at the next start or scan"
    show(f"Accepted {reply['path']}. Its differences are recorded {when}.")
