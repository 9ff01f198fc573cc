"""The requests `window open` and `window close`."""

import re
import time
from collections.abc import Callable
from typing import Any

from compsuite.classifier.lint import pattern_mistake
from compsuite.config.model import Config
from compsuite.control.callers import Caller
from compsuite.control.requests import CloseWindow, OpenWindow
from compsuite.errors import UsageError
from compsuite.paths.patterns import compile_pattern
from compsuite.paths.tree import nearest, parent_of
from compsuite.records.record import new_record
from compsuite.records.times import SECOND_NS, now, timestamp
from compsuite.services import Handler, Pending, Reply, Service
from compsuite.state.windows import CLOSE, MAX_OPEN_WINDOWS, OPEN, ChangeWindow, status_of
from compsuite.watcher.watcher import Watcher

MAX_MINUTES = 24 * 60
MAX_REASON_CHARACTERS = 1000
MAX_PATHS_CHARACTERS = 8000
MAX_CATCH_UP_SECONDS = 30


class WindowService(Service):
    watcher: Watcher | None = None
    """None in a run that watches nothing."""

    def handlers(self) -> dict[str, Handler]:
        return {"window open": self._open, "window close": self._close}

    def _open(self, caller: Caller, request: OpenWindow) -> Reply:
        windows, asked = self.writer.state.windows, checked_request(self.writer.config, dict(request))
        opened = time.time_ns()
        if sum(status_of(window, now()) == "open" for window in windows.open.values()) >= MAX_OPEN_WINDOWS:
            raise UsageError(f"{MAX_OPEN_WINDOWS} windows are open already. Close some first.")
        expires = opened + int(asked["minutes"] * 60 * SECOND_NS)
        record = new_record("REVIEW", None, OPEN)
        record |= {"window": record["action_id"], **caller.fields(), **asked}
        self.writer.journal.add(record | {"opened": timestamp(opened), "expires": timestamp(expires)})
        return windows.open[record["window"]]

    def _close(self, caller: Caller, request: CloseWindow) -> Pending:
        name, windows = self._find(request.id)["id"], self.writer.state.windows
        has_caught_up = self._catch_up()

        def close() -> Reply | None:
            if not has_caught_up():
                return None
            if name in windows.open:
                record = new_record("REVIEW", None, CLOSE) | {"window": name, **caller.fields()}
                self.writer.journal.add(record | {"closed": min(now(), windows.open[name]["expires"])})
            return windows.ended[name]

        return close

    def _catch_up(self) -> Callable[[], bool]:
        """A job's last changes are still settling when it closes its window, and must be told inside it."""
        watcher, clock, watch = self.watcher, self.writer.clock, self.writer.config.watch
        if watcher is None:
            return lambda: True
        watcher.poll_now()
        asked, steps = clock(), watcher.steps
        patience = min(MAX_CATCH_UP_SECONDS, watch.max_wait_seconds + 2 * watch.poll_seconds)
        return lambda: watcher.steps > steps + 1 and (watcher.is_idle or clock() > asked + patience)

    def _find(self, typed: str) -> ChangeWindow:
        start = typed.strip().lower()
        fitting = [it for it in self.writer.state.windows.known() if start and it["id"].startswith(start)]
        if len(fitting) != 1:
            problem = "several windows have an id that starts with" if fitting else "no window has the id"
            raise UsageError(f"{problem} {typed!r:.80}. `compsuite window list` shows them.")
        if (status := status_of(fitting[0], now())) != "open":
            raise UsageError(f"the window {fitting[0]['id']} has already {status}; nothing is left to do.")
        return fitting[0]


def checked_request(config: Config, arguments: dict[str, Any]) -> dict[str, Any]:
    """The fields of a `window open` request, as its record has them."""
    minutes, reason = arguments["minutes"], arguments["reason"].strip()
    if not 0 < minutes <= MAX_MINUTES:
        raise UsageError(f"--minutes must be above 0 and at most {MAX_MINUTES} (24 hours); found {minutes:g}")
    if not 0 < len(reason) <= MAX_REASON_CHARACTERS:
        raise UsageError(f"--reason must say why, in at most {MAX_REASON_CHARACTERS} characters.")
    paths = [_pattern(line, config.watch.roots) for line in arguments["paths"]]
    if all(line[0] == "!" for line in paths) or sum(map(len, paths)) > MAX_PATHS_CHARACTERS:
        raise UsageError(
            f"--paths needs a pattern that is not negated, and at most {MAX_PATHS_CHARACTERS} characters."
        )
    allowed = [rule.name for rule in config.rules if rule.judges_files]
    rules = list(dict.fromkeys(arguments["rules"]))
    for name in rules:
        if name not in allowed:
            raise UsageError(
                f"--rule {name!r:.80}: a window covers only the rules in force for files, and never a system"
                f" event or classifier-failed. Choose from: {', '.join(allowed):.2000}"
            )
    return {"paths": paths, "rules": rules, "minutes": minutes, "reason": reason}


def _pattern(line: str, roots: list[str]) -> str:
    """A pattern may also be typed with a root's absolute path."""
    if root := nearest(line, roots):
        name = re.sub(r"[*?\[\\{]", r"\\\g<0>", root[len(parent_of(root)) :])
        line = name + line[len(root) :]
    try:
        compile_pattern(line)
    except ValueError as error:
        raise UsageError(f"--paths {line!r:.200} must be a gitignore pattern, but {error}") from None
    if slip := pattern_mistake(line, roots):
        raise UsageError(f"--paths: {slip:.500}.")
    return line
