"""The models of the `[[sinks]]` tables.

No message about a sink repeats a URL or an argument, because those often hold tokens.
"""

import re
from typing import Annotated, Any, Literal
from urllib.parse import SplitResult, urlsplit

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from compsuite.config.values import AbsolutePath, Amount, Command, Section, folded

MAX_SINKS = 32
HIDDEN = "(hidden)"
SYSLOG_PORTS = {"udp": 514, "tcp": 514, "tls": 6514}
FILE_KEYS = ("ca_file", "secret_file", "url_file")
"""The keys that name a file which is read with the config."""
SinkFiles = dict[str, bytes]
"""The content of one sink's files, by their `FILE_KEYS`."""
Timeout = Annotated[float, Field(gt=0, le=3600)]


def _file_name(value: Any) -> Any:
    """Refuse a secret that was pasted where the path of its file belongs."""
    if isinstance(value, str) and ("://" in value or re.fullmatch(r"\s*whsec_[A-Za-z0-9+/=]{16,}\s*", value)):
        raise ValueError("must be the path of a file; put the secret itself in that file")
    return value


SecretFile = Annotated[AbsolutePath, BeforeValidator(_file_name)]


def _split(url: str, schemes: tuple[str, ...], wanted: str) -> SplitResult:
    """Parse a URL with one of these schemes, or raise a ValueError that says what is `wanted`."""
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna")
        if parts.scheme in schemes and host and parts.port != 0 and url.isprintable() and " " not in url:
            return parts
    except ValueError:
        pass
    raise ValueError(f"must be {wanted}")


def syslog_endpoint(address: str) -> tuple[str, str, int]:
    """The scheme, host and port of an address that is not a socket's path."""
    wanted = '"tcp://HOST:PORT", "tls://HOST:PORT", "udp://HOST:PORT" or the absolute path of a socket'
    parts = _split(address if "://" in address else f"udp://{address}", tuple(SYSLOG_PORTS), wanted)
    if "@" in parts.netloc or parts.path.strip("/") or parts.query or parts.fragment:
        raise ValueError(f"must be {wanted}")
    return parts.scheme, parts.hostname or "", parts.port or SYSLOG_PORTS[parts.scheme]


class Sink(Section):
    """The keys that every type of sink has."""

    name: str
    type: str
    timeout_seconds: Timeout = 10.0
    min_interval_seconds: Amount = 0.0

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise ValueError('must be 1 to 64 letters, digits, "-", "_" or "."')
        return name

    @property
    def secret_path(self) -> str | None:
        """The file that holds the sink's secret, if it has one."""
        return None

    def as_data(self) -> dict[str, Any]:
        """Return the sink as plain data, with its secrets."""
        return self.model_dump(mode="json", exclude_none=True)

    def effective(self) -> dict[str, Any]:
        """Return the sink as plain data with secrets hidden, so that it is safe to print and to record."""
        return self.as_data()


class WebhookSink(Sink):
    """A sink that sends alerts to a URL by HTTP POST."""

    type: Literal["webhook"]
    url: str = Field(repr=False)
    secret_file: SecretFile | None = None
    ca_file: AbsolutePath | None = None

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        _split(url, ("http", "https"), 'a URL such as "https://alerts.example.org/hook"')
        return url

    @field_validator("ca_file")
    @classmethod
    def _check_ca_file(cls, path: str | None, info: ValidationInfo) -> str | None:
        if path and "url" in info.data and urlsplit(info.data["url"]).scheme != "https":
            raise ValueError("needs an https:// url")
        return path

    @property
    def secret_path(self) -> str | None:
        return self.secret_file

    def effective(self) -> dict[str, Any]:
        parts = urlsplit(self.url)
        origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        shown = self.url if self.url.rstrip("/") == origin else f"{origin}/{HIDDEN}"
        return super().effective() | {"url": shown}


class CommandSink(Sink):
    """A sink that runs a program to deliver alerts."""

    type: Literal["command"]
    argv: Command = Field(min_length=1, repr=False)

    def effective(self) -> dict[str, Any]:
        return super().effective() | {"argv": [self.argv[0], *[HIDDEN] * len(self.argv[1:])]}


class SyslogSink(Sink):
    """A sink that sends alerts to syslog, over a local socket or the network."""

    type: Literal["syslog"]
    address: str = "/dev/log"
    ca_file: AbsolutePath | None = None

    @field_validator("address")
    @classmethod
    def _check_address(cls, address: str) -> str:
        if not address.startswith("/") or "\0" in address:
            syslog_endpoint(address)
        return address

    @field_validator("ca_file")
    @classmethod
    def _check_ca_file(cls, path: str | None, info: ValidationInfo) -> str | None:
        if path and "address" in info.data and not info.data["address"].lower().startswith("tls://"):
            raise ValueError("needs a tls:// address")
        return path


class AppriseSink(Sink):
    """A sink that sends alerts through the Apprise library, to the services listed in `url_file`."""

    type: Literal["apprise"]
    url_file: SecretFile
    ca_file: AbsolutePath | None = None
    # A service with a small limit on length takes a full message in many parts.
    timeout_seconds: Timeout = 60.0

    @property
    def secret_path(self) -> str:
        return self.url_file


AnySink = Annotated[WebhookSink | CommandSink | SyslogSink | AppriseSink, Field(discriminator="type")]
SINK_TYPES: dict[str, type[Sink]] = {
    "webhook": WebhookSink,
    "command": CommandSink,
    "syslog": SyslogSink,
    "apprise": AppriseSink,
}


def checked_tables(given: Any) -> list[dict[str, Any]]:
    """Check that each sink's table has a unique name and a known type, and return the tables.

    This runs before pydantic, which picks a model by the type and whose errors are reported by the name.
    """
    if not isinstance(given, list) or not all(isinstance(sink, dict) for sink in given):
        raise ValueError("each sink must start with a [[sinks]] line, with two pairs of brackets")
    if len(given) > MAX_SINKS:
        raise ValueError(f"at most {MAX_SINKS} are allowed")
    tables: dict[str, dict[str, Any]] = {}
    for number, sink in enumerate(given, 1):
        name, kind = sink.get("name"), folded(sink.get("type"))
        if not isinstance(name, str):
            raise ValueError(f'sink number {number} needs a name, as in name = "pager"')
        if name in tables:
            raise ValueError(f"two sinks are named {name!r:.70}; give each its own name")
        if not isinstance(kind, str) or kind not in SINK_TYPES:
            found = "" if kind is None else f"; found {kind!r:.20}"
            raise ValueError(f'the type of "{name:.64}" must be one of {", ".join(SINK_TYPES)}{found}')
        tables[name] = sink | {"type": kind}
    return list(tables.values())
