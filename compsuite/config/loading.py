"""Finding the config file, and turning its bytes into a `Config`."""

import os
import pwd
import re
import tomllib
import unicodedata
from collections.abc import Container, Iterable
from typing import Any

from pydantic import ValidationError

from compsuite.config.hidden import hidden_digests
from compsuite.config.model import Config
from compsuite.config.placement import match_limit_problems, placement_problems
from compsuite.config.problems import describe_errors
from compsuite.config.resolving import resolve_roots
from compsuite.config.sinks import FILE_KEYS
from compsuite.errors import UsageError
from compsuite.records.text import as_text, dumps

LOCAL_CONFIG = "config/compsuite.toml"
SYSTEM_CONFIG = "/etc/compsuite/compsuite.toml"
MAX_CONFIG_BYTES = 1 << 20
MAX_ROOTS = 256
# The effective config and the hashes of its hidden settings share a ledger line, which may be 1 MiB long.
MAX_EFFECTIVE_BYTES = 1_040_000


def locate(given: str | None, to_create: bool = False) -> str:
    """Return the config's absolute path: the one given, else $COMPSUITE_CONFIG, else a default place.

    The file need not exist. With no config anywhere, `init` creates one at this path.
    """
    path = given or os.environ.get("COMPSUITE_CONFIG")
    if not path:
        path = next(filter(os.path.lexists, (LOCAL_CONFIG, SYSTEM_CONFIG)), LOCAL_CONFIG)
        if path == LOCAL_CONFIG and (os.path.lexists(path) or not to_create):
            _check_owners(path)
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def owner_name(uid: int) -> str:
    try:
        return f"the user {as_text(pwd.getpwuid(uid).pw_name)}"
    except KeyError:
        return f"the user {uid}"


def _check_owners(local: str) -> None:
    """Refuse a config in the working folder if a user other than root and the caller could have put it there.

    A config names programs to run and folders to write, so to work in a folder must not mean to trust it.
    """
    folder, real = os.path.dirname(local), os.path.realpath(local)
    for path in (local, real, os.path.dirname(real), folder, os.path.realpath(folder), os.curdir):
        if os.path.lexists(path) and (owner := os.lstat(path).st_uid) not in (0, os.geteuid()):
            raise UsageError(
                f"{os.path.abspath(path)} belongs to {owner_name(owner)}, so {local} is not used unless it is"
                f" named. If you trust it, give -c {local}, or set COMPSUITE_CONFIG."
            )


def parse(data: bytes, file: str) -> Config:
    """Parse and validate the bytes of the config at the absolute path `file`, or raise UsageError."""
    if len(data) > MAX_CONFIG_BYTES:
        raise _refusal(file, ["it is larger than the limit of 1 MiB"])
    if as_text(file) != file:
        raise _refusal(file, ["its path is not valid UTF-8; move it to a folder whose name is"])
    try:
        document = tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise _refusal(file, [f"line {line} is not UTF-8; save the file with the UTF-8 encoding"]) from None
    except (ValueError, RecursionError) as error:
        raise _refusal(file, [f"it is not valid TOML: {error}{_non_ascii_hint(data, str(error))}"]) from None
    try:
        config = Config.model_validate(document, context={"folder": os.path.dirname(file)})
    except ValidationError as error:
        raise _refusal(file, describe_errors(error, document)) from None
    if len(config.watch.roots) > MAX_ROOTS:
        raise _refusal(file, [f"watch.roots: at most {MAX_ROOTS} are allowed; list their parent folders"])
    config = resolve_roots(config)
    if _recorded_size(config) > MAX_EFFECTIVE_BYTES:
        raise _refusal(file, ["with its defaults filled in it is too large for a ledger line of 1 MiB"])
    if problem := next(placement_problems(config, file), None):
        raise _refusal(file, [problem])
    return config


def in_force(config: Config, file: str, recorded: dict[str, Any] | None, seen: Container[str]) -> Config:
    """Fit a checked config to the `recorded` one, as `resolve_roots` describes. Raises UsageError."""
    config = resolve_roots(config, recorded, seen)
    if problem := next(
        match_limit_problems(config.root_set, recorded["watch"]["roots"] if recorded else ()), None
    ):
        raise _refusal(file, [problem])
    return config


def _recorded_size(config: Config) -> int:
    """The most bytes that the config can take in its RUN record."""
    files = {sink.name: dict.fromkeys(FILE_KEYS, b"") for sink in config.sinks}
    former_sinks = {sink.name: sink.name for sink in config.sinks}
    return len(dumps([config.effective(), hidden_digests(config, files), former_sinks]))


def _non_ascii_hint(data: bytes, problem: str) -> str:
    """Name the character at a TOML error's position, if it is not ASCII.

    Pasted text has curly quotes and no-break spaces, which look right. The line itself is not shown, because
    it may hold a secret.
    """
    if not (place := re.search(r"at line (\d+), column (\d+)\)$", problem)):
        return ""
    found = data.decode("utf-8-sig").split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
    return "" if found.isascii() else f"; the character there is {unicodedata.name(found, ascii(found))}"


def _refusal(file: str, problems: Iterable[str]) -> UsageError:
    return UsageError("\n".join(f"{file}: {problem}" for problem in problems))
