"""The host's credentials file, which has AWS's shared-credentials format."""

import configparser
import os
from collections.abc import Iterator

from compsuite.config.replica import ReplicaSettings
from compsuite.errors import UsageError
from compsuite.provenance import read_bytes
from compsuite.records.fields import Record
from compsuite.records.record import read_record
from compsuite.replica.opening import check_store
from compsuite.replica.store import Credentials

MAX_FILE_BYTES = 64 << 10
_KEYS = "aws_access_key_id", "aws_secret_access_key", "aws_session_token", "region"


def read_credentials(settings: ReplicaSettings, reads: list[Record]) -> Credentials | None:
    """The credentials in the file's only profile, or else in that of $AWS_PROFILE or the default one.

    None if the settings need no file. The READ record is added to `reads`. Raises UsageError.
    """
    if not (path := settings.credentials_file) or settings.folder:
        return None
    data, reading = read_bytes(path, limit=MAX_FILE_BYTES, follow_links=True)
    reads.append(read_record(path, "secret", *reading[:3]))
    if reading.error:
        raise UsageError(
            f"{path}: cannot read the credentials: {reading.error}. Check its path, owner and mode"
        )
    parser = configparser.RawConfigParser()
    try:
        parser.read_string(data.decode("utf-8-sig"))
        names = parser.sections()
        profile = parser[names[0] if len(names) == 1 else os.environ.get("AWS_PROFILE", "default")]
    except (configparser.Error, UnicodeDecodeError, KeyError):
        pass  # Their messages would show a line of the file.
    else:
        found = Credentials(*(profile.get(key, "") for key in _KEYS))
        # An HTTP library would repeat a value that it cannot send.
        if found.key_id and found.secret and all(it.isascii() and it.isprintable() for it in found):
            return found
    raise UsageError(f"{path}: it must have a line [default], and then {_KEYS[0]} = ... and {_KEYS[1]} = ...")


def replica_warnings(settings: ReplicaSettings) -> Iterator[str]:
    """Yield what would keep the replica from working, for `compsuite config`."""
    try:
        if settings.url:
            check_store(settings.url)
            read_credentials(settings, [])
    except UsageError as error:
        yield str(error)
